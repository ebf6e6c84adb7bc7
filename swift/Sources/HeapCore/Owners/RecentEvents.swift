import CSystem

/// The latest allocations and frees, for a snapshot that is asked for after the fact.
struct RecentEvents: ~Copyable {
  /// Nil until the first event, and while the process has no memory for it.
  private var ring: UnsafeMutablePointer<Event>?
  private var count = 0

  deinit { free(ring) }

  mutating func add(_ kind: Event.Kind, _ address: Address, bytes: Int, owner: Owner) {
    if ring == nil { ring = zeroed(Event.self, count: Tuning.recentEvents) }
    guard let ring else { return }
    ring[count % Tuning.recentEvents] = Event(
      kind: kind, owner: owner, nanoseconds: monotonicNanoseconds(), address: address, bytes: bytes)
    count += 1
  }

  var oldestFirst: [Event] {
    guard let ring else { return [] }
    return (max(0, count - Tuning.recentEvents)..<count).map { ring[$0 % Tuning.recentEvents] }
  }
}
