/// How a plan's evictions make room as the step goes on. It spans two steps, so that a whole one
/// lies ahead of every phase.
struct Schedule {
  /// The footprint, less all that has left so far.
  private let staying: Profile
  /// The same just before each operator, but for what was freed since the one before.
  private var before: [Int] = []
  /// The soonest need of any block that leaves after that phase's operator or a later one.
  private var soonestReturn: [Int]

  init(footprints: [Int], _ intervals: [Interval]) {
    let period = footprints.count
    var departures = [Int](repeating: 0, count: period)
    soonestReturn = [Int](repeating: .max, count: 2 * period)
    for interval in intervals {
      let phase = interval.stretch.lowerBound - 1
      departures[phase] += interval.size
      for lap in [0, period] {
        soonestReturn[phase + lap] = min(
          soonestReturn[phase + lap], interval.stretch.upperBound + lap)
      }
    }
    for phase in (1..<2 * period).reversed() {
      soonestReturn[phase - 1] = min(soonestReturn[phase - 1], soonestReturn[phase])
    }
    var (gone, staying) = (0, [Int]())
    for phase in 0..<2 * period {
      before.append(footprints[(phase + period - 1) % period] - gone)
      staying.append(footprints[phase % period] - gone)
      gone += departures[phase % period]
    }
    self.staying = Profile(staying)
  }

  /// How far the resident bytes will rise in the `operators` from `phase` on, if nothing is fetched.
  /// Nil if something must be that is still resident.
  func rise(from phase: Int, within operators: Int) -> Int? {
    let end = min(phase + max(1, operators), staying.count)
    guard soonestReturn[phase] >= end - 1 else { return nil }
    return max(0, staying.most(in: phase..<end) - before[phase])
  }
}
