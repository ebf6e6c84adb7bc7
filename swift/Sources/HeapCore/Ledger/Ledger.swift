/// Every counter, peak and limit, and the recording of their changes.
struct Ledger: ~Copyable {
  /// Counts that were kept elsewhere for a while.
  struct Tally {
    var live = 0
    var peakLive = 0
    var allocations = 0
    var frees = 0
    var allocatedBytes = 0

    @inline(__always)
    mutating func countAllocation(of bytes: Int) {
      live &+= bytes
      if live > peakLive { peakLive = live }
      allocations &+= 1
      allocatedBytes &+= bytes
    }

    @inline(__always)
    mutating func countFree(of bytes: Int) {
      live &-= bytes
      frees &+= 1
    }
  }

  /// `inFlight` here leaves out what is in flight only on its own stream.
  private(set) var counts = Stats()
  /// What the rest of the process holds on the device, where that counts against the cap.
  private(set) var others = 0
  private(set) var lowWatermark = unlimited
  private var recorder = Recorder()
  private var hasPaged = false
  private var nextNotableSpill: Int?
  private let lowPoints = LowPoints()
  private let sharesRAM: Bool

  init(sharesRAM: Bool = false) { self.sharesRAM = sharesRAM }

  deinit { if sharesRAM { SharedRAM.add(-counts.resident) } }

  // MARK: Limits

  /// The most that may be held, paging or not.
  var hardLimit: Int { counts.cap == unlimited ? unlimited : max(0, counts.cap - others) }

  mutating func setBounds(from settings: Settings, traits: DeviceTraits) {
    counts.maxBufferLength = min(settings.maxBufferLength ?? unlimited, traits.maxBufferLength)
    let scaled = { (ratio: Double) in Int(Double(traits.size) * ratio) }
    // A user who names a spill limit has chosen how far past the device's size to go.
    let deviceCap = traits.defaultCap.map {
      min(max(scaled($0), traits.size + (settings.spillLimit ?? 0)), unlimited)
    }
    counts.cap =
      settings.hardLimit ?? deviceCap ?? settings.policy.highWatermark.map(scaled) ?? unlimited
    // With only a high watermark set, the low one keeps PyTorch's proportion of 1.4 to 1.7.
    let derived = counts.cap == unlimited ? unlimited : counts.cap / 17 * 14
    lowWatermark =
      settings.lowWatermark ?? min(settings.policy.lowWatermark.map(scaled) ?? unlimited, derived)
  }

  mutating func setLimit(chosen: Int?, capacity: Int) {
    counts.limit = min(chosen ?? unlimited, max(0, capacity), unlimited)
  }

  mutating func setOthers(_ bytes: Int) { others = bytes }

  /// How many more bytes may be held. Negative when a limit is passed already.
  func room(for backing: Backing, within ceiling: Int) -> Int {
    min(
      ceiling - (backing == .resident ? counts.resident : counts.spilled), hardLimit - counts.held)
  }

  var isOverALimit: Bool { counts.resident > counts.limit || counts.held > hardLimit }

  var isAtALimit: Bool { isOverALimit || counts.exceedingSystemRAM }

  /// True the first time.
  mutating func beginExceeding() -> Bool {
    setExceeding(true)
    defer { hasPaged = true }
    return !hasPaged
  }

  /// Whether the spill has doubled since this last said so. One that is small beside the limit is
  /// no news.
  mutating func takeSpillDoubling() -> Bool {
    let awaited = nextNotableSpill
    guard counts.spilled >= awaited ?? 0 else { return false }
    let notable = Tuning.notableSpill
    nextNotableSpill = max(2 * counts.spilled, notable.least, min(counts.limit, notable.most))
    return awaited != nil
  }

  @inline(never)
  mutating func endExceedingIfWellBelowLimit() {
    if counts.live + counts.inFlight <= counts.limit / 4 * Tuning.exceedingQuarters {
      setExceeding(false)
    }
  }

  private mutating func setExceeding(_ isExceeding: Bool) {
    guard counts.exceedingSystemRAM != isExceeding else { return }
    counts.exceedingSystemRAM = isExceeding
    record(.mode, bytes: isExceeding ? 1 : 0)
  }

  // MARK: Blocks

  @inline(__always)
  mutating func countAllocation(of bytes: Int) {
    add(Tally(live: bytes, peakLive: bytes, allocations: 1, allocatedBytes: bytes))
  }

  @inline(__always)
  mutating func countFree(of bytes: Int) {
    counts.live &-= bytes
    counts.frees &+= 1
  }

  @inline(__always)
  mutating func add(_ tally: Tally) {
    counts.peakLive = max(counts.peakLive, counts.live &+ tally.peakLive)
    counts.live &+= tally.live
    counts.allocations &+= tally.allocations
    counts.frees &+= tally.frees
    counts.allocatedBytes &+= tally.allocatedBytes
  }

  @inline(__always)
  func noteLowPoint() { lowPoints.note(counts) }

  func trend(shortfall: Int) -> Trend { lowPoints.trend(shortfall: shortfall) }

  /// Negative as they leave it.
  mutating func countInFlight(_ bytes: Int) { counts.inFlight &+= bytes }

  /// `blocks` is 1 as one begins to wait for other streams, and -1 as it ends.
  mutating func countAwaited(_ blocks: Int, ofSize size: Int) {
    counts.awaitedBlocks += blocks
    counts.awaited += blocks * size
  }

  // MARK: The device

  /// Negative as they go back.
  mutating func countHeld(_ bytes: Int, _ backing: Backing) {
    counts.held += bytes
    if backing == .spill { counts.spilled += bytes } else if sharesRAM { SharedRAM.add(bytes) }
    counts.committed &+= max(0, bytes)
    counts.peakHeld = max(counts.peakHeld, counts.held)
    counts.peakSpilled = max(counts.peakSpilled, counts.spilled)
  }

  mutating func countDeviceCall() { counts.deviceCalls += 1 }
  mutating func countHeapMade() { counts.heapsMade += 1 }
  mutating func countHeapReleased() { counts.heapsReleased += 1 }
  mutating func countBufferMade() { counts.buffersMade += 1 }
  mutating func countWait() { counts.waits += 1 }
  mutating func countRetry() { counts.retries += 1 }
  mutating func countOutOfMemory() { counts.outOfMemoryErrors += 1 }

  mutating func countPurge(of bytes: Int) {
    counts.purges += 1
    record(.purge, bytes: bytes)
  }

  mutating func countFlush(inFlight: Int) {
    counts.waits += 1
    counts.flushes += 1
    record(.flush, bytes: inFlight)
  }

  mutating func resetPeaks() {
    counts.peaksBeforeReset = counts.lifetimePeaks
    counts.peakLive = counts.live
    counts.peakHeld = counts.held
    counts.peakSpilled = counts.spilled
  }

  // MARK: Recording

  var isRecording: Bool { recorder.isOn }
  var hasLostEvents: Bool { recorder.isCutShort }
  var isRecordingBehind: Bool { recorder.isBehind }
  var isDraining: Bool { recorder.runningDrains > 0 }

  mutating func startRecording(_ options: RecordingOptions = RecordingOptions()) {
    recorder.start(options)
  }

  mutating func startRecordingClock() { recorder.startClock() }

  mutating func stopRecording() { recorder.stop(at: counts) }
  mutating func dropRecording() { recorder = Recorder() }
  mutating func nextEvent() -> Event? { recorder.next() }
  mutating func beginDrain() -> (() -> Void)? { recorder.beginDrain() }
  mutating func endDrain() { recorder.endDrain() }

  @inline(__always)
  mutating func record(
    _ kind: Event.Kind, address: Address = 0, bytes: Int = 0, on: Stream = 0, owner: UInt32 = 0
  ) {
    guard recorder.isOn else { return }
    recorder.add(kind, address: address, bytes: bytes, on: on, owner: owner, counts: counts)
  }

  mutating func recordLimit(_ which: Event.Limit, bytes: Int, isExact: Bool = false) {
    if recorder.isOn { recorder.addLimit(which, bytes: bytes, isExact: isExact) }
  }
}
