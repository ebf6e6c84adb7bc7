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

  private let lock = Lock()
  private var operations: ArraySlice<Operation> = []
  /// How many operations use each block.
  private var useCounts: [Address: Int] = [:]
  private var serial = 0
  /// Nil while operations finish one by one.
  private var bufferLength: Int?
  private var mostBuffers = Int.max
  /// The lengths of the committed command buffers, oldest first, and of the open one.
  private var committed: ArraySlice<Int> = []
  private var uncommitted = 0

  public var count: Int { lock.holding { operations.count } }

  func submit(using span: Range<Address>, of block: Address, on stream: Stream) {
    lock.holding {
      serial += 1
      useCounts[block, default: 0] += 1
      operations.append(
        Operation(position: Position(stream: stream, serial: serial), block: block, spans: [span]))
      uncommitted += 1
      if let bufferLength, uncommitted >= bufferLength { commitOpenBuffer() }
    }
  }

  /// From now on an operation runs only once its command buffer is committed, and that finishes
  /// whole. torch 2.16 commits 16 kernels at a time and lets 32 buffers queue. torch 2.13 has
  /// neither bound, and may go on for long without committing.
  public func useCommandBuffers(of length: Int, atMost count: Int = .max) {
    lock.holding {
      (bufferLength, mostBuffers, committed, uncommitted) = (length, count, [], operations.count)
    }
  }

  public var hasCommandBuffers: Bool { lock.holding { bufferLength != nil } }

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

  /// The last committed buffer has the open one committed behind it first, to keep the GPU fed.
  public func waitForOldest() -> WaitOutcome {
    lock.holding {
      if committed.count <= 1 { commitOpenBuffer() }
      finishOperations(committed.popFirst() ?? operations.count)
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
    guard bufferLength != nil, uncommitted > 0 else { return }
    if committed.count == mostBuffers { finishOperations(committed.removeFirst()) }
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
