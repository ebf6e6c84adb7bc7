public struct Event: Sendable {
  public enum Kind: Int32, Sendable {
    case alloc, free, purge, flush, mode, held, inFlight, spilled
  }

  public var kind: Kind
  public var nanoseconds: Int
  public var address: Address = 0
  public var bytes: Int
  public var stream: Stream = 0
}

/// Keeps events until a reader takes them.
struct Recorder: ~Copyable {
  private struct Entry {
    var next: Ref<Entry>?
    var event: Event
  }

  private(set) var isOn = false
  private var startTime = 0
  private var entries = RecordPool<Entry>()
  private var oldest: Ref<Entry>?
  private var newest: Ref<Entry>?
  /// Set when there was no memory for an event. Later ones would make no sense without it.
  private(set) var isCutShort = false
  private var recorded = (held: 0, inFlight: 0, spilled: 0)

  deinit { entries.destroy() }

  mutating func start() {
    self = Recorder()
    (isOn, startTime) = (true, monotonicNanoseconds())
  }

  mutating func stop(at counts: Stats) {
    if isOn { addChanges(in: counts, at: monotonicNanoseconds() - startTime) }
    isOn = false
  }

  @inline(never)
  mutating func add(_ kind: Event.Kind, address: Address, bytes: Int, on: Stream, counts: Stats) {
    let now = monotonicNanoseconds() - startTime
    // In this order a reader never sees more live than is held.
    if kind == .alloc { addChanges(in: counts, at: now) }
    append(Event(kind: kind, nanoseconds: now, address: address, bytes: bytes, stream: on))
    if kind != .alloc { addChanges(in: counts, at: now) }
  }

  mutating func next() -> Event? {
    guard let entry = oldest else { return nil }
    oldest = entry.next
    if oldest == nil { newest = nil }
    defer { entries.recycle(entry) }
    return entry.event
  }

  private mutating func addChanges(in counts: Stats, at now: Int) {
    func note(_ kind: Event.Kind, _ value: Int, last: Int) {
      if value != last { append(Event(kind: kind, nanoseconds: now, bytes: value)) }
    }
    note(.held, counts.held, last: recorded.held)
    note(.inFlight, counts.inFlight, last: recorded.inFlight)
    note(.spilled, counts.spilled, last: recorded.spilled)
    recorded = (counts.held, counts.inFlight, counts.spilled)
  }

  private mutating func append(_ event: Event) {
    isCutShort = isCutShort || !entries.reserve(1)
    guard !isCutShort else { return }
    let entry = entries.make(Entry(event: event))
    if let newest { newest.next = entry } else { oldest = entry }
    newest = entry
  }
}
