/// One entry of a recording. `metalheap.h` says what each kind's fields mean.
public struct Event: Sendable {
  public enum Kind: Int32, Sendable {
    case alloc, free, purge, flush, mode, held, inFlight, spilled
    case failure, limit, owner, mark, `operator`, use
  }

  /// The `address` of a limit, and of a failure.
  public enum Limit: Address, Sendable {
    case device, memory, hard, spill, bufferLength
  }

  public var kind: Kind
  public var owner: UInt32 = 0
  public var nanoseconds: Int
  public var address: Address = 0
  public var bytes: Int
  public var stream: Stream = 0
}

/// What a reader asks of a recording.
public struct RecordingOptions {
  /// A bit for each `Event.Kind` that it wants.
  public var kinds = UInt64.max
  /// Is called without the lock, to read events, when `backlog` of them are waiting.
  public var drain: (() -> Void)?
  public var backlog = 1 << 16

  public init() {}
}
