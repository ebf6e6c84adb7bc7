/// The part of a GPU's limit that plans leave free.
///
/// A full device has to map pages for most requests. But each byte of margin is one more that must
/// move. So each step's trouble sets the next's margin.
struct Margin {
  private let pageSize: Int
  private var bytes: Int?
  /// These three are of the step so far.
  private var operators = 0
  private var remappedBefore: Int?
  private var hasFallenShort = false

  init(pageSize: Int) { self.pageSize = pageSize }

  func bytes(of limit: Int) -> Int {
    let least = max(limit / Tuning.leastMarginDivisor, Tuning.leastMarginPages * pageSize)
    return min(
      max(bytes ?? limit / Tuning.firstMarginDivisor, least), limit / Tuning.mostMarginDivisor)
  }

  /// A request found no room, though that much seemed spare.
  mutating func noteShortfall() { hasFallenShort = true }

  /// `remapped` counts from the allocator's start.
  mutating func countOperator(of period: Int, remapped: Int, limit: Int) {
    guard period >= Tuning.shortestStep else { return }
    let before = remappedBefore ?? remapped
    (operators, remappedBefore) = (operators + 1, before)
    guard operators >= period else { return }
    let old = bytes(of: limit)
    let even = Int(
      (Double(old) * Double(remapped - before) / Tuning.remappedPerMargin).squareRoot())
    bytes = min(max(even, hasFallenShort ? old + old / 2 : old - old / 4), 2 * old)
    (operators, remappedBefore, hasFallenShort) = (0, remapped, false)
  }
}
