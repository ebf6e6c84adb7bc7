import CSystem

/// A pthread mutex, because `Synchronization.Mutex` needs macOS 15 and knows nothing of fork.
public struct Lock: @unchecked Sendable {
  private let mutex = UnsafeMutablePointer<pthread_mutex_t>.allocate(capacity: 1)

  public init() { pthread_mutex_init(mutex, nil) }

  @inline(__always) public func lock() { if pthread_mutex_trylock(mutex) != 0 { wait() } }
  public func lockIfFree() -> Bool { pthread_mutex_trylock(mutex) == 0 }
  @inline(__always) public func unlock() { pthread_mutex_unlock(mutex) }

  @inline(__always)
  public func holding<Result, Failure>(_ body: () throws(Failure) -> Result) throws(Failure)
    -> Result
  {
    lock()
    defer { unlock() }
    return try body()
  }

  /// Unlocks in a forked child. On macOS a plain unlock would pass the mutex to a waiting thread,
  /// which the child does not have.
  public func renew() { pthread_mutex_init(mutex, nil) }

  public func destroy() {
    pthread_mutex_destroy(mutex)
    mutex.deallocate()
  }

  /// Most holds are far shorter than a sleep in the kernel.
  @inline(never)
  private func wait() {
    for round in 3..<9 {
      for _ in 0..<1 << round { sys_pause() }
      if pthread_mutex_trylock(mutex) == 0 { return }
    }
    pthread_mutex_lock(mutex)
  }
}
