import Glibc
import Synchronization

/// Encodes a kernel that is given the buffer's bare address, so that nothing retains the buffer.
public func fillByAddress(
  with encoder: any MTLBlitCommandEncoder, buffer: any MTLBuffer, range: Range<Int>, value: UInt8
) {
  (encoder as! StandInCommandBuffer).fill(addressOf: buffer, range: range, value: value)
}

/// It is its own encoder. It holds the buffers that it uses from encoding until completion, and
/// wires the whole of their heaps to run. If those pass the working set, none of it runs.
final class StandInCommandBuffer: MTLCommandBuffer, MTLBlitCommandEncoder, @unchecked Sendable {
  private enum Stage { case open, encoding, committed, completed }

  private let queue: StandInQueue
  private let retainsBuffers: Bool
  private let stage = Mutex(Stage.open)
  private let outcome = Mutex(MTLCommandBufferStatus.notEnqueued)
  private var retained: [StandInBuffer] = []
  private var wired: [ObjectIdentifier: StandInMemory] = [:]
  private var operations: [() -> Void] = []
  private var handlers: [(any MTLCommandBuffer) -> Void] = []

  init(queue: StandInQueue, retainsBuffers: Bool) {
    (self.queue, self.retainsBuffers) = (queue, retainsBuffers)
  }

  var status: MTLCommandBufferStatus { outcome.withLock { $0 } }
  var error: (any Error)? { status == .error ? MTLCommandBufferError(code: .outOfMemory) : nil }

  func makeBlitCommandEncoder() -> (any MTLBlitCommandEncoder)? {
    advance(from: .open, to: .encoding) ? autoreleased(self) : nil
  }

  func endEncoding() { _ = advance(from: .encoding, to: .open) }

  func addCompletedHandler(_ block: @escaping (any MTLCommandBuffer) -> Void) {
    guard queue.gpu.expect(status == .notEnqueued, "handler added after the commit") else { return }
    handlers.append(block)
  }

  func commit() {
    guard advance(from: .open, to: .committed) else { return }
    outcome.withLock { $0 = .committed }
    queue.enqueue(self)
  }

  func waitUntilCompleted() {
    queue.waiters.withLock { $0 += 1 }
    while stage.withLock({ $0 }) == .committed { usleep(20) }
    queue.waiters.withLock { $0 -= 1 }
    queue.gpu.expect(stage.withLock { $0 } == .completed, "wait for uncommitted work")
  }

  func fill(buffer: any MTLBuffer, range: Range<Int>, value: UInt8) {
    guard let start = use(buffer, range) else { return }
    operations.append { memset(start, Int32(value), range.count) }
  }

  func fill(addressOf buffer: any MTLBuffer, range: Range<Int>, value: UInt8) {
    guard let start = use(buffer, range, retains: false) else { return }
    let (memory, gpu) = ((buffer as! StandInBuffer).memory, queue.gpu)
    operations.append { [unowned memory] in
      let isThere = gpu.expect(
        !memory.isDiscarded.withLock { $0 }, "memory released under a kernel")
      if isThere { memset(start, Int32(value), range.count) }
    }
  }

  func copy(
    from sourceBuffer: any MTLBuffer, sourceOffset: Int, to destinationBuffer: any MTLBuffer,
    destinationOffset: Int, size: Int
  ) {
    guard let source = use(sourceBuffer, sourceOffset..<sourceOffset + size),
      let target = use(destinationBuffer, destinationOffset..<destinationOffset + size)
    else { return }
    operations.append { memmove(target, source, size) }
  }

  func run() {
    let conduct = queue.gpu.conduct
    let status = execute(conduct)
    outcome.withLock { $0 = conduct.flaw == .hidesStatus ? .notEnqueued : status }
    for handler in handlers { handler(self) }
    handlers = []
    after(conduct.flaw == .releasesLate ? 500_000 : conduct.microsecondsToRelease) { [self] in
      (retained, wired) = ([], [:])
    }
    stage.withLock { $0 = .completed }
  }

  private func execute(_ conduct: StandInGPU.Conduct) -> MTLCommandBufferStatus {
    let needed =
      conduct.flaw == .wiresEverything
      ? queue.gpu.currentAllocatedSize : wired.values.reduce(0) { $0 + $1.size }
    guard needed <= queue.gpu.recommendedMaxWorkingSetSize, conduct.flaw != .losesWork else {
      return conduct.flaw == .hidesFailures ? .completed : .error
    }
    let duration = conduct.microsecondsPerOperation * UInt32(operations.count)
    if duration > 0 { usleep(duration) }
    if conduct.flaw == .reordersOperations { operations.reverse() }
    for operation in operations { operation() }
    return .completed
  }

  private func after(_ microseconds: UInt32, _ work: @escaping () -> Void) {
    guard microseconds > 0 else { return work() }
    detachThread {
      usleep(microseconds)
      work()
    }
  }

  private func use(_ buffer: any MTLBuffer, _ range: Range<Int>, retains: Bool = true)
    -> UnsafeMutableRawPointer?
  {
    let buffer = buffer as! StandInBuffer
    guard advance(from: .encoding, to: .encoding),
      queue.gpu.expect(!range.isEmpty && range.upperBound <= buffer.length, "range outside buffer")
    else { return nil }
    if retains && retainsBuffers { retained.append(buffer) }
    wired[ObjectIdentifier(buffer.memory)] = buffer.memory
    return buffer.start + range.lowerBound
  }

  private func advance(from expected: Stage, to next: Stage, _ call: String = #function) -> Bool {
    let found = stage.withLock { stage in
      defer { if stage == expected { stage = next } }
      return stage
    }
    return queue.gpu.expect(found == expected, "\(call) on a command buffer that is \(found)")
  }
}
