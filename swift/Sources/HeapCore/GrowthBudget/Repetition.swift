/// Notices a program that repeats one step exactly, and runs short at the same place each time.
///
/// Its clock is the bytes allocated, so a request that comes round twice at equal intervals has
/// had the same work before it both times.
struct Repetition {
  private struct Moment: Hashable {
    var size: Int
    var mebibytesUsed: Int
  }

  var clock = 0
  private var shortages: [Moment: (clock: Int, interval: Int)] = [:]
  private var settlingUntil = 0

  /// Notes that the cache cannot serve a request. True while it is better to let the layout settle.
  /// Intervals short of `stepLengths` are a model's layers, and longer ones make shortages rare.
  mutating func noteShortage(size: Int, used: Int, stepLengths: ClosedRange<Int>) -> Bool {
    if shortages.count > 4096 { shortages.removeAll(keepingCapacity: true) }
    let moment = Moment(size: size, mebibytesUsed: used >> 20)
    if let last = shortages[moment] {
      let interval = clock &- last.clock
      if interval == last.interval && stepLengths.contains(interval) {
        settlingUntil = clock &+ interval &* 4
      }
      if interval >= stepLengths.lowerBound { shortages[moment] = (clock, interval) }
    } else {
      shortages[moment] = (clock, 0)
    }
    return clock < settlingUntil
  }
}
