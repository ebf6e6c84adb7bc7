import HeapCore

/// Operations that run until a script finishes them. It has its own lock, as a flush comes
/// without the allocator's.
public final class ScriptedQueue {
  struct Position {
    var stream: Stream
    var serial: Int
  }

  private struct Operation {
    var position: Position
    var block: Address
    var spans: [Range<Address>]
  }

  /// torch lets this many command buffers be in flight, so a longer lag is cut to that.
  private static let mostBuffers = 32

  private let lock = Lock()
  private var operations: ArraySlice<Operation> = []
  /// How many operations use each block.
  private var useCounts: [Address: Int] = [:]
  private var serial = 0
  /// Nil while operations finish one by one.
  private var bufferLength: Int?
  /// The lengths of the committed command buffers, oldest first, and of the open one.
  private var committed: ArraySlice<Int> = []
  private var uncommitted = 0
  /// Of the open command buffer. Nil until the first fence, as under torch's own allocator.
  private var hasFence: Bool?

  public var count: Int { lock.holding { operations.count } }

  func submit(using span: Range<Address>, of block: Address, on stream: Stream) {
    lock.holding {
      serial += 1
      useCounts[block, default: 0] += 1
      operations.append(
        Operation(position: Position(stream: stream, serial: serial), block: block, spans: [span]))
      uncommitted += 1
      // Nobody would hear of the end of one with no fence, so it counts as part of the next.
      if let bufferLength, uncommitted >= bufferLength, hasFence != false { commitOpenBuffer() }
    }
  }

  /// From now on an operation runs only once its command buffer is committed, and that finishes
  /// whole.
  public func useCommandBuffers(of length: Int) {
    lock.holding { (bufferLength, committed, uncommitted) = (length, [], operations.count) }
  }

  /// As torch's adapter does at each request.
  public func fence() { lock.holding { hasFence = true } }

  public func commit() { lock.holding(commitOpenBuffer) }

  /// Finishes the oldest operations.
  public func finish(leaving remaining: Int) {
    lock.holding {
      if bufferLength == nil { finishOperations(operations.count - remaining) }
      while let length = committed.first, operations.count - length >= remaining {
        finishOperations(committed.removeFirst())
      }
    }
  }

  /// Like torch's adapter, it never commits.
  public func waitForOldest(mayDrain: Bool) -> WaitOutcome {
    lock.holding {
      guard committed.count > (mayDrain ? 0 : 1) else { return .declined }
      finishOperations(committed.removeFirst())
      return committed.isEmpty ? .drained : .done
    }
  }

  func waitForAll() {
    commit()
    finish(leaving: 0)
  }

  public func streams(using span: Range<Address>) -> [Stream] {
    lock.holding {
      operations.filter { $0.spans.contains { $0.overlaps(span) } }.map(\.position.stream)
    }
  }

  func uses(_ block: Address) -> Bool { lock.holding { useCounts[block] != nil } }

  func streams(using extent: Extent) -> [Stream] { streams(using: extent.span) }

  /// Work on pages that move goes on using the same memory, which now has the target's addresses.
  func follow(_ source: Extent, to target: Extent) {
    let moved = source.span
    lock.holding {
      for index in operations.indices where operations[index].spans.contains(where: moved.overlaps)
      {
        operations[index].spans = operations[index].spans.flatMap { span -> [Range<Address>] in
          guard span.overlaps(moved) else { return [span] }
          let part = span.clamped(to: moved)
          let start = target.start + (part.lowerBound - moved.lowerBound)
          return [
            span.lowerBound..<part.lowerBound, start..<start + Address(part.count),
            part.upperBound..<span.upperBound,
          ].filter { !$0.isEmpty }
        }
      }
    }
  }

  func position(on stream: Stream) -> Position {
    lock.holding { Position(stream: stream, serial: serial) }
  }

  func hasPassed(_ position: Position) -> Bool {
    lock.holding {
      operations.first { $0.position.stream == position.stream }
        .map { $0.position.serial > position.serial } ?? true
    }
  }

  func willFork() { lock.lock() }
  func didFork(inChild: Bool) { if inChild { lock.renew() } else { lock.unlock() } }
  func destroy() { lock.destroy() }

  private func commitOpenBuffer() {
    if hasFence != nil { hasFence = false }
    guard bufferLength != nil, uncommitted > 0 else { return }
    if committed.count == Self.mostBuffers { finishOperations(committed.removeFirst()) }
    committed.append(uncommitted)
    uncommitted = 0
  }

  private func finishOperations(_ count: Int) {
    for _ in 0..<max(0, count) {
      let block = operations.removeFirst().block
      useCounts[block] = useCounts[block].flatMap { $0 > 1 ? $0 - 1 : nil }
    }
  }
}

extension Extent {
  fileprivate var span: Range<Address> { start..<start + Address(length) }
}
