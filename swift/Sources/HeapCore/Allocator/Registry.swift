import CSystem

/// Whether the caller is the thread that tends every allocator.
public var isBackgroundThread: Bool { Registry.isCallerTending }

/// Every allocator in the process, for the fork handlers and the one background thread.
/// Its lock comes before any allocator's.
enum Registry {
  private static let lock: Lock = {
    pthread_atfork(
      { Registry.willFork() }, { Registry.didFork(inChild: false) },
      { Registry.didFork(inChild: true) })
    return Lock()
  }()
  /// Unretained: each takes itself out before it goes.
  nonisolated(unsafe) private static var allocators: [Unmanaged<Allocator>] = []
  /// How many forks lie behind this process. It changes only while there is one thread.
  nonisolated(unsafe) private(set) static var generation = 0
  /// 0, then 1 while the thread starts, and then its identity. Atomic, since it is set under an
  /// allocator's lock, where ours cannot be taken.
  nonisolated(unsafe) private static let isTending: UnsafeMutablePointer<UInt> = {
    let word = UnsafeMutablePointer<UInt>.allocate(capacity: 1)
    word.initialize(to: 0)
    return word
  }()

  /// Raised to wake the thread before its time.
  nonisolated(unsafe) private static let isHurried: UnsafeMutablePointer<UInt32> = {
    let word = UnsafeMutablePointer<UInt32>.allocate(capacity: 1)
    word.initialize(to: 0)
    return word
  }()

  static func add(_ allocator: Allocator) {
    lock.holding {
      // A fork during a global's first use would leave the child waiting for it for ever.
      _ = (isTending, isHurried, SharedRAM.resident, StandardError.wasOpen)
      allocators.append(.passUnretained(allocator))
    }
  }

  static func remove(_ allocator: Allocator) {
    let identity = Unmanaged.passUnretained(allocator).toOpaque()
    lock.holding { allocators.removeAll { $0.toOpaque() == identity } }
  }

  /// The first answer that an allocator gives.
  static func firstResult<Result>(_ ask: (Allocator) -> Result?) -> Result? {
    var result: Result?
    lock.holding { forEach { result = result ?? ask($0) } }
    return result
  }

  static var isCallerTending: Bool { sys_load(isTending) == sys_thread_identity() }

  static func startTending() {
    guard sys_load(isTending) == 0, sys_replace(isTending, 0, 1) else { return }
    guard let thread = startThread({ tendForEver() }) else { return sys_store(isTending, 0) }
    pthread_detach(thread)
  }

  static func hurry() { sys_raise_flag(isHurried) }

  private static func tendForEver() {
    sys_store(isTending, sys_thread_identity())
    let interval = Tuning.tendingInterval
    var (nextTending, pause) = (monotonicNanoseconds() + interval, 0)
    while true {
      sys_await_flag(isHurried, Int64(pause))
      let now = monotonicNanoseconds()
      let isDue = now >= nextTending
      if isDue { nextTending = now + interval }
      pause = nextTending - now
      lock.holding {
        forEach {
          guard $0.isTended else { return }
          if isDue { $0.tend(atMillisecond: now / 1_000_000) }
          pause = min(pause, $0.glance(atNanosecond: now))
        }
      }
    }
  }

  private static func willFork() {
    lock.lock()
    forEach { $0.willFork() }
  }

  private static func didFork(inChild: Bool) {
    if inChild {
      sys_store(isTending, 0)
      generation += 1
    }
    forEach { if inChild { $0.didForkInChild() } else { $0.didForkInParent() } }
    guard inChild else { return lock.unlock() }
    var needsThread = false
    forEach { if $0.followsForks { needsThread = true } }
    lock.renew()
    if needsThread { startTending() }
  }

  private static func forEach(_ body: (Allocator) -> Void) {
    for allocator in allocators { allocator._withUnsafeGuaranteedRef(body) }
  }
}
