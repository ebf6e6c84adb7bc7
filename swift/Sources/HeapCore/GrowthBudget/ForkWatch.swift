/// Decides what to do about pages that are copied on write after a fork. Times are in nanoseconds.
///
/// Nothing is done at the fork, since most of what a loader's workers inherit is never written.
struct ForkWatch {
  enum Need {
    case none
    /// The children should move their old pages to disk, while the program goes on.
    case spill
    /// The same, and the program has to wait, or it would be killed first.
    case hold
  }

  private var nextLook = 0
  private var nextSearch = 0
  private var lastFaults = 0
  /// The most room since the latest search.
  private var mostRoom = 0

  /// Whether RAM could run out if that many bytes were copied.
  static func isAtRisk(copying bytes: Int, room: Int) -> Bool { bytes > max(0, room) }

  /// No page is copied without a fault.
  mutating func isLookDue(at now: Int, faults: () -> Int) -> Bool {
    guard now >= nextLook else { return false }
    nextLook = now + Tuning.childsInterval
    return exchange(&lastFaults, with: faults()) != lastFaults
  }

  /// The next look comes before half of what is free could have been copied.
  mutating func need(at now: Int, room: Int, reserve: Int) -> Need {
    let pause = (room + reserve) / 2 / Tuning.bytesPerNanosecond
    nextLook = now + max(Tuning.shortestForkLook, pause)
    mostRoom = max(mostRoom, room)
    guard room < reserve / Tuning.childSpillDivisor,
      now >= nextSearch || mostRoom - room >= reserve / Tuning.notableLossDivisor
    else { return .none }
    mostRoom = room
    return room < -reserve / Tuning.holdDivisor ? .hold : .spill
  }

  mutating func noteSearch(from start: Int, to end: Int) {
    nextSearch = start + (end - start) * Tuning.searchDivisor
  }

  func timeToLook(at now: Int) -> Int { max(0, nextLook - now) }
}
