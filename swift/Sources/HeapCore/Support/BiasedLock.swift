import CSystem

/// A spin lock that its owner thread can take with plain stores, as long as no other wants it.
///
/// An atomic exchange costs more than all the rest of a small allocation. So while the lock is
/// biased, the owner only raises `isInside` and then checks `isBiased`. Any other thread clears
/// `isBiased`, has the kernel fence every thread, and waits for `isInside` to fall. That is dear,
/// so the bias returns only after a long streak by the owner alone.
struct BiasedLock {
  /// Where the kernel cannot fence other threads, as on macOS, this stays an ordinary spin lock.
  static let canBias = sys_prepare_to_fence_threads()

  /// Other threads read the owner as they look for a lock of their own, so it keeps a pair of cache
  /// lines away from the words that change.
  static var size: Int { 192 }

  /// `size` bytes, all zero at first.
  let words: UnsafeMutablePointer<UInt>
  private var owner: UnsafeMutablePointer<UInt> { words }
  private var isLocked: UnsafeMutablePointer<UInt> { words + 16 }
  private var isBiased: UnsafeMutablePointer<UInt> { words + 17 }
  private var isInside: UnsafeMutablePointer<UInt> { words + 18 }
  private var streak: UnsafeMutablePointer<UInt> { words + 19 }
  var isOwn: Bool { sys_load(owner) == sys_thread_identity() }

  @inline(__always)
  func lock() { if !enterByBias() { lockByExchange() } }

  /// Takes the lock only if that needs no atomic operation. `leaveByBias` undoes it.
  @inline(__always)
  func enterByBias() -> Bool {
    guard isOwn else { return false }
    sys_store(isInside, 1)
    sys_keep_program_order()
    if sys_load(isBiased) != 0 { return true }
    leaveByBias()
    return false
  }

  @inline(__always)
  func leaveByBias() { sys_store(isInside, 0) }

  @inline(__always)
  func unlock() {
    if isOwn && sys_load(isInside) != 0 { sys_store(isInside, 0) } else { sys_store(isLocked, 0) }
  }

  @inline(__always)
  func holding<Result>(_ body: () -> Result) -> Result {
    lock()
    defer { unlock() }
    return body()
  }

  /// Unlocks in a forked child. A thread that is gone may have been halfway to taking the bias.
  func reset() { words.update(repeating: 0, count: Self.size / 8) }

  /// Makes the calling thread the owner for good, if there is none. True if it is the owner.
  func adopt() -> Bool {
    if sys_load(owner) == 0 {
      lock()
      if sys_load(owner) == 0 { sys_store(owner, sys_thread_identity()) }
      unlock()
    }
    return isOwn
  }

  @inline(never)
  private func lockByExchange() {
    if sys_exchange(isLocked, 1) != 0 {
      spin { sys_load(isLocked) == 0 && sys_exchange(isLocked, 1) == 0 }
    }
    streak.pointee = isOwn ? streak.pointee &+ 1 : 0
    if streak.pointee >= Tuning.streakToBias && Self.canBias {
      sys_store(isBiased, 1)
    } else if sys_load(isBiased) != 0 {
      sys_store(isBiased, 0)
      sys_fence_threads()
      spin { sys_load(isInside) == 0 }
    }
  }

  private func spin(until isDone: () -> Bool) {
    var attempts = 0
    while !isDone() {
      attempts += 1
      if attempts > Tuning.spins.beforeSleeping {
        usleep(50)
      } else if attempts > Tuning.spins.beforeYielding {
        sched_yield()
      } else {
        sys_pause()
      }
    }
  }
}
