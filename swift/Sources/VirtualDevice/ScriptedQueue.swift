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

  public var count: Int { lock.holding { operations.count } }

  func submit(using span: Range<Address>, of block: Address, on stream: Stream) {
    lock.holding {
      serial += 1
      useCounts[block, default: 0] += 1
      operations.append(
        Operation(position: Position(stream: stream, serial: serial), block: block, spans: [span]))
    }
  }

  /// Finishes the oldest operations.
  public func finish(leaving remaining: Int) {
    lock.holding { while operations.count > remaining { retire(operations.removeFirst()) } }
  }

  public func finish(stream: Stream) {
    lock.holding {
      for operation in operations where operation.position.stream == stream { retire(operation) }
      operations.removeAll { $0.position.stream == stream }
    }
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

  private func retire(_ operation: Operation) {
    useCounts[operation.block] = useCounts[operation.block].flatMap { $0 > 1 ? $0 - 1 : nil }
  }
}

extension Extent {
  fileprivate var span: Range<Address> { start..<start + Address(length) }
}
