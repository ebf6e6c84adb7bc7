import Glibc
import Synchronization

/// Runs committed command buffers in order, on a thread of its own.
final class StandInQueue: MTLCommandQueue, @unchecked Sendable {
  /// Metal blocks the making of a command buffer while this many are unfinished.
  private static let capacity = 64

  let gpu: StandInGPU
  /// The first is running, on a thread that ends when none is left.
  private let committed = Mutex<[StandInCommandBuffer]>([])
  /// Threads inside `waitUntilCompleted`.
  let waiters = Mutex(0)

  init(gpu: StandInGPU) { self.gpu = gpu }

  func makeCommandBuffer() -> (any MTLCommandBuffer)? {
    makeCommands(retainsBuffers: gpu.conduct.flaw != .retainsNothing)
  }

  func makeCommandBufferWithUnretainedReferences() -> (any MTLCommandBuffer)? {
    makeCommands(retainsBuffers: false)
  }

  func enqueue(_ commands: StandInCommandBuffer) {
    let isFirst = committed.withLock {
      $0.append(commands)
      return $0.count == 1
    }
    if isFirst { detachThread { self.drain() } }
  }

  private func makeCommands(retainsBuffers: Bool) -> any MTLCommandBuffer {
    while committed.withLock({ $0.count }) >= Self.capacity { usleep(50) }
    return autoreleased(StandInCommandBuffer(queue: self, retainsBuffers: retainsBuffers))
  }

  private var mayRun: Bool {
    let conduct = gpu.conduct
    return !conduct.isPaused
      && (conduct.flaw != .runsOnlyWhenAwaited || waiters.withLock { $0 > 0 })
  }

  private func drain() {
    var upcoming = committed.withLock { $0.first }
    while let commands = upcoming {
      usleep(gpu.model.latency)
      while !mayRun { usleep(200) }
      commands.run()
      upcoming = committed.withLock {
        $0.removeFirst()
        return $0.first
      }
    }
  }
}

func detachThread(_ work: @escaping () -> Void) {
  final class Job {
    let work: () -> Void
    init(_ work: @escaping () -> Void) { self.work = work }
  }
  var thread = pthread_t()
  let status = pthread_create(
    &thread, nil,
    { job in
      job.map { Unmanaged<Job>.fromOpaque($0) }?.takeRetainedValue().work()
      return nil
    }, Unmanaged.passRetained(Job(work)).toOpaque())
  precondition(status == 0, "cannot start a thread for the stand-in")
  pthread_detach(thread)
}
