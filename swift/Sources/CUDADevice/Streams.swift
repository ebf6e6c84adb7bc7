import CCUDADriver
import HeapCore

/// Fences for the work of every stream of one GPU.
///
/// Programs written for torch's allocator count on a freed block staying with its stream, and so
/// use it on others without saying so. The driver's one call that covers them all spoils any
/// library's graph capture. So where the caller declares its streams, those are fenced one by one.
final class Streams {
  private enum Group {
    case events([Fence])
    /// On a driver before CUDA 12.5, only a `synchronize` that begins later covers unknown streams.
    case untilSynchronized(after: Int)
  }

  private let gpu: GPU
  /// A fork may catch it taken, but an orphan never comes here.
  private let lock = Lock()
  private var declared: [Stream] = []
  private var own: [Stream] = []
  private var peers: [Handle] = []
  private var hasUnknownStreams = false
  /// By their first events.
  private var groups: [Fence: Group] = [:]
  /// The numbers of the latest to begin, and of the highest to end.
  private var synchronizations = (begun: 0, ended: 0)
  /// The work that a wait last gave up on.
  private var stalled: Fence?

  init(of gpu: GPU) { self.gpu = gpu }

  deinit {
    stalled.map(release)
    lock.destroy()
  }

  func declare(_ stream: Stream) {
    lock.holding {
      if stream == .every {
        hasUnknownStreams = true
        return
      }
      if !declared.contains(stream) { declared.append(stream) }
    }
  }

  /// One of the device's own.
  func add(_ stream: Stream) { lock.holding { own.append(stream) } }

  /// The context of another GPU that may use this one's memory.
  func add(peer: Handle) { lock.holding { if !peers.contains(peer) { peers.append(peer) } } }

  func isDeclared(_ stream: Stream) -> Bool { lock.holding { declared.contains(stream) } }

  /// The default stream also answers for those that synchronise with it.
  private var isAnyCapturing: Bool {
    ([0] + lock.holding { declared }).contains(where: gpu.isCapturing)
  }

  /// Throws during a capture.
  func makeFence() throws(DeviceError) -> Fence {
    let streams = lock.holding { declared.isEmpty || hasUnknownStreams ? nil : declared + own }
    guard let streams else { return try makeFenceOnContext() }
    if streams.count == 1 { return try gpu.makeEvent(on: streams[0]) }
    var events: [Fence] = []
    do throws(DeviceError) {
      for stream in streams { events.append(try gpu.makeEvent(on: stream)) }
    } catch {
      events.forEach(gpu.destroyEvent)
      throw error
    }
    lock.holding { groups[events[0]] = .events(events) }
    return events[0]
  }

  /// These two take any fence of this GPU.
  func hasPassed(_ fence: Fence) -> Bool {
    switch lock.holding({ groups[fence] }) {
    case nil: gpu.hasPassed(fence)
    case .events(let events): events.allSatisfy(gpu.hasPassed)
    case .untilSynchronized(let count): lock.holding { synchronizations.ended > count }
    }
  }

  func release(_ fence: Fence) {
    guard case .events(let events) = lock.holding({ groups.removeValue(forKey: fence) }) else {
      return gpu.destroyEvent(fence)
    }
    events.forEach(gpu.destroyEvent)
  }

  func synchronize() {
    let number = lock.holding {
      synchronizations.begun += 1
      return synchronizations.begun
    }
    gpu.synchronize()
    lock.holding { synchronizations.ended = max(synchronizations.ended, number) }
  }

  /// Puts all later work behind an event. That would spoil a capture, so then the caller waits.
  func order(after event: Fence, from stream: Stream) {
    guard !gpu.hasPassed(event) else { return }
    let order = gpu.isCapturing(stream) || isAnyCapturing ? nil : gpu.driver.orderContext
    let contexts = [gpu.context] + lock.holding { peers }
    try? gpu.withContext {
      if !contexts.allSatisfy({ order?($0, event) == 0 }) { _ = gpu.driver.awaitEvent(event) }
    }
  }

  /// Work that has stalled once is not waited for again.
  func synchronize(withinNanoseconds patience: Int) -> Bool {
    if let earlier = lock.holding({ stalled.take() }) {
      guard hasPassed(earlier) else { return giveUp(on: earlier) }
      release(earlier)
    }
    guard let fence = try? makeFence() else { return false }
    if case .untilSynchronized = lock.holding({ groups[fence] }) { synchronize() }
    let deadline = monotonicNanoseconds() + patience
    while !hasPassed(fence) {
      guard monotonicNanoseconds() < deadline else { return giveUp(on: fence) }
      usleep(Tuning.pollingInterval)
    }
    release(fence)
    return true
  }

  private func giveUp(on fence: Fence) -> Bool {
    lock.holding { exchange(&stalled, with: fence) }.map(release)
    return false
  }

  private func makeFenceOnContext() throws(DeviceError) -> Fence {
    guard !isAnyCapturing else { throw DeviceError("a stream is being captured") }
    let record = gpu.driver.recordContextEvent
    let fence = try gpu.withContext { [gpu] () throws(DeviceError) in
      try gpu.makeEvent { record?(gpu.context, $0) ?? 0 }
    }
    if record == nil {
      lock.holding { groups[fence] = .untilSynchronized(after: synchronizations.begun) }
    }
    return fence
  }
}
