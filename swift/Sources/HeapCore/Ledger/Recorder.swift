/// Keeps events until a reader takes them.
struct Recorder: ~Copyable {
  private struct Entry {
    var next: Ref<Entry>?
    var event: Event
  }

  private(set) var isOn = false
  private var options = RecordingOptions()
  private var waiting = 0
  /// Whether so many events wait that the reader's `drain` is due.
  private(set) var isBehind = false
  private(set) var runningDrains = 0
  /// Nil while the recording tells what was there before it, all at time 0.
  private var startTime: Int?
  private var entries = RecordPool<Entry>()
  private var oldest: Ref<Entry>?
  private var newest: Ref<Entry>?
  /// Set when there was no memory for an event. Later ones would make no sense without it.
  private(set) var isCutShort = false
  private var recorded = (held: 0, inFlight: 0, spilled: 0)
  private var recordedLimit: (which: Event.Limit, bytes: Int)?

  deinit { entries.destroy() }

  mutating func start(_ options: RecordingOptions) {
    let drains = runningDrains
    self = Recorder()
    (isOn, self.options, runningDrains) = (true, options, drains)
  }

  /// From a microsecond, which is a trace's unit, so that nothing later shares time 0.
  mutating func startClock() { startTime = monotonicNanoseconds() - 1000 }

  private var elapsed: Int { startTime.map { monotonicNanoseconds() - $0 } ?? 0 }

  mutating func stop(at counts: Stats) {
    if isOn { addChanges(in: counts, at: elapsed) }
    (isOn, isBehind) = (false, false)
  }

  @inline(never)
  mutating func add(
    _ kind: Event.Kind, address: Address, bytes: Int, on: Stream, owner: UInt32, counts: Stats
  ) {
    let now = elapsed
    // In this order a reader never sees more live than is held, and sees what a failure saw.
    let countersGoFirst = kind == .alloc || kind == .failure
    if countersGoFirst { addChanges(in: counts, at: now) }
    append(
      Event(kind: kind, owner: owner, nanoseconds: now, address: address, bytes: bytes, stream: on))
    if !countersGoFirst { addChanges(in: counts, at: now) }
  }

  /// Small changes of a device's room are left out unless `isExact`.
  @inline(never)
  mutating func addLimit(_ which: Event.Limit, bytes: Int, isExact: Bool) {
    if let last = recordedLimit, last.which == which,
      abs(bytes - last.bytes)
        <= (which == .device && !isExact ? last.bytes / Tuning.recordedLimitDivisor : 0)
    {
      return
    }
    recordedLimit = (which, bytes)
    let now = elapsed
    append(Event(kind: .limit, nanoseconds: now, address: which.rawValue, bytes: bytes))
  }

  mutating func next() -> Event? {
    guard let entry = oldest else { return nil }
    oldest = entry.next
    if oldest == nil { newest = nil }
    waiting -= 1
    if waiting < options.backlog { isBehind = false }
    defer { entries.recycle(entry) }
    return entry.event
  }

  /// The caller runs the result, and then calls `endDrain`.
  mutating func beginDrain() -> (() -> Void)? {
    runningDrains += 1
    return options.drain
  }

  mutating func endDrain() { runningDrains -= 1 }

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
    guard options.kinds >> UInt64(event.kind.rawValue) & 1 == 1 else { return }
    isCutShort = isCutShort || !entries.reserve(1)
    guard !isCutShort else { return }
    let entry = entries.make(Entry(event: event))
    if let newest { newest.next = entry } else { oldest = entry }
    newest = entry
    waiting += 1
    if waiting >= options.backlog, options.drain != nil { isBehind = true }
  }
}
