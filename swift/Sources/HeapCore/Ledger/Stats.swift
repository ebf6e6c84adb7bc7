/// The allocator's counters. Sizes are in bytes.
public struct Stats: Sendable {
  /// What callers asked for and still hold.
  public var live = 0
  /// Freed, but queued work may still use it.
  public var inFlight = 0
  /// Everything taken from the device, `spilled` included.
  public var held = 0
  public var spilled = 0
  public var peakLive = 0
  public var peakHeld = 0
  public var peakSpilled = 0
  var peaksBeforeReset = (live: 0, held: 0, spilled: 0)
  public var allocations = 0
  public var frees = 0
  public var allocatedBytes = 0
  public var purges = 0
  /// Every wait for the queue, and those among them that emptied it.
  public var waits = 0
  public var flushes = 0
  /// Requests that could not simply grow.
  public var retries = 0
  /// The whole sizes and the number of the freed blocks that wait for other streams.
  public var awaited = 0
  public var awaitedBlocks = 0
  public var outOfMemoryErrors = 0
  public var deviceCalls = 0
  /// All the bytes ever committed or moved.
  public var committed = 0
  public var heapsMade = 0
  public var heapsReleased = 0
  public var buffersMade = 0
  /// The bound on `resident`, as last worked out.
  public var limit = 0
  /// The bound on `held`, and on Metal on the rest of the process's Metal memory with it.
  public var cap = unlimited
  public var maxBufferLength = 0
  public var exceedingSystemRAM = false

  public var cached: Int { held - live - inFlight }
  public var resident: Int { held &- spilled }

  public var lifetimePeaks: (live: Int, held: Int, spilled: Int) {
    let before = peaksBeforeReset
    return (
      max(before.live, peakLive), max(before.held, peakHeld), max(before.spilled, peakSpilled)
    )
  }
}
