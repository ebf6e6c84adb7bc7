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

  /// Children spill once RAM has no more than this part of a reserve beside the reserve itself.
  private static var spillDivisor: Int { 8 }
  /// The program waits once this part of the reserve has gone.
  private static var holdDivisor: Int { 4 }
  /// A loss of this part of a reserve calls for a search at once. A child that has written as much
  /// of an inherited heap takes a copy of its own.
  static var notableDivisor: Int { 16 }
  /// How often a child sees whether its parent has asked. That takes no system call.
  static var childsInterval: Int { 20_000_000 }
  /// Reading the bounds takes about a twentieth of this.
  private static var shortestLook: Int { 4_000_000 }
  /// While the room holds steady, searching the page tables takes at most this part of the time.
  private static var searchDivisor: Int { 20 }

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
    nextLook = now + Self.childsInterval
    return exchange(&lastFaults, with: faults()) != lastFaults
  }

  /// The next look comes before half of what is free could have been copied.
  mutating func need(at now: Int, room: Int, reserve: Int) -> Need {
    let pause = (room + reserve) / 2 / ProcessWatch.bytesPerNanosecond
    nextLook = now + max(Self.shortestLook, pause)
    mostRoom = max(mostRoom, room)
    guard room < reserve / Self.spillDivisor,
      now >= nextSearch || mostRoom - room >= reserve / Self.notableDivisor
    else { return .none }
    mostRoom = room
    return room < -reserve / Self.holdDivisor ? .hold : .spill
  }

  mutating func noteSearch(from start: Int, to end: Int) {
    nextSearch = start + (end - start) * Self.searchDivisor
  }

  func timeToLook(at now: Int) -> Int { max(0, nextLook - now) }
}
