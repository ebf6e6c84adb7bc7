/// Decides what to do about pages that are copied on write after a fork. Times are in nanoseconds.
///
/// Nothing is done at the fork, since most of what a loader's workers inherit is never written.
struct ForkWatch {
  enum Need: Comparable {
    case none
    /// The children should move their old pages to disk, while the program goes on.
    case spill
    /// The same, and the program has to wait, or it would be killed first.
    case hold
  }

  /// Children spill once RAM has no more than this part of a reserve beside the reserve itself.
  private static var spillDivisor: Int { 8 }
  /// The program waits once this part of the reserve has gone.
  private static var holdDivisor: Int { 4 }
  /// A child copies an inherited file once it has written this part of a reserve there.
  static var writtenDivisor: Int { 16 }
  /// How often a child sees whether its parent has asked. That takes no system call.
  static var childsInterval: Int { 20_000_000 }
  /// Reading the bounds takes about a twentieth of this.
  private static var shortestLook: Int { 4_000_000 }
  /// Until the program has to wait, searching the page tables takes at most this part of the time.
  private static var searchDivisor: Int { 20 }

  private var nextLook = 0
  private var nextSearch = 0
  private var lastFaults = 0

  /// Whether RAM could run out if that many bytes were copied.
  static func isAtRisk(copying bytes: Int, room: Int) -> Bool { bytes > max(0, room) }

  /// No page is copied without a fault.
  mutating func isLookDue(at now: Int, faults: () -> Int) -> Bool {
    guard now >= nextLook else { return false }
    nextLook = now + Self.childsInterval
    return exchange(&lastFaults, with: faults()) != lastFaults
  }

  /// The next look comes before half of what is free could have been copied.
  mutating func need(at now: Int, room: Int, reserve: Int) -> Need {
    let pause = (room + reserve) / 2 / ProcessWatch.bytesPerNanosecond
    nextLook = now + max(Self.shortestLook, pause)
    if room < -reserve / Self.holdDivisor { return .hold }
    return room < reserve / Self.spillDivisor && now >= nextSearch ? .spill : .none
  }

  mutating func noteSearch(from start: Int, to end: Int) {
    nextSearch = start + (end - start) * Self.searchDivisor
  }

  func timeToLook(at now: Int) -> Int { max(0, nextLook - now) }
}
