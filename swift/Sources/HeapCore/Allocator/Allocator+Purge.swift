/// Giving cached memory back to the device. None of this ever waits for queued work.
extension Allocator {
  public func emptyCache() {
    releasingAfterTheLock {
      dropShadows()
      inFlight.reclaim(thorough: true, &store, &ledger)
      purge()
      _ = abilities.files?.releaseUnusedFiles(thorough: true)
      releaseGaps()
      budget.forgetProcessPeak(held: ledger.counts.held)
    }
  }

  /// One look by the background thread.
  public func tend(atMillisecond now: Int) {
    watchForThrashing(atMillisecond: now)
    releasingAfterTheLock {
      guard !isOrphaned, !inFlight.isCapturing else { return }
      slabs.recallLoans(&store, &ledger)
      _ = abilities.files?.releaseUnusedFiles(thorough: false)
      let stats = snapshot()
      let isPressed = abilities.pressure?.takePressureEvent() == true
      let surplus = budget.surplus(
        at: now, wait: settings.idleMilliseconds, used: store.used, stats)
      guard stats.held > stats.live else { return }
      refreshLimit()
      shedToLimit()
      guard isPressed || surplus > 0 else { return }
      inFlight.reclaim(thorough: true, &store, &ledger)
      let released = purge(wanted: isPressed ? unlimited : surplus)
      budget.noteSurplusReleased(released, held: ledger.counts.held)
      if released > 0 { budget.forgetProcessPeak(held: ledger.counts.held) }
      if surplus == unlimited { releaseGaps() } else if released < surplus { releaseGapsOnce() }
    }
  }

  /// Gives back `wanted` bytes or as many as it can, spilled ones first, and returns how many.
  @discardableResult
  func purge(_ only: Backing? = nil, wanted: Int = unlimited) -> Int {
    guard !inFlight.isCapturing else { return 0 }
    slabs.recallLoans(&store, &ledger)
    slabs.releaseEmptySlabs(&store)
    for arena in store.arenas { supply.dissolveIdleBuffers(in: arena, &store) }
    let before = ledger.counts.held
    var released: Int { before - ledger.counts.held }
    if only != .resident { supply.giveBack(.spill, wanted: wanted, &store, &ledger) }
    if only != .spill { supply.giveBack(.resident, wanted: wanted - released, &store, &ledger) }
    store.dropEmptyArenas { inFlight.forget($0) }
    guard released > 0 else { return 0 }
    ledger.countPurge(of: released)
    budget.startOver(used: store.used)
    footprint?.startOver()
    return released
  }

  /// Runs `purge` under the lock, and the device's slow part of it afterwards.
  private func releasingAfterTheLock(_ purge: () -> Void) {
    guard !isOrphaned, let slow = abilities.slowReleases else { return lock.holding(purge) }
    lock.holding { slow.postponingReleases(purge) }
    slow.finishReleases()
  }

  /// Gives back what the cache holds above the limits.
  @inline(never)
  func shedToLimit() {
    if abilities.reserving != nil { trimCache() }
    guard ledger.isOverALimit else { return }
    inFlight.reclaim(&store, &ledger)
    let overLimit = ledger.counts.resident - ledger.counts.limit
    if overLimit > 0 { purge(.resident, wanted: overLimit) }
    let overHardLimit = ledger.counts.held - ledger.hardLimit
    if overHardLimit > 0 { purge(wanted: overHardLimit) }
  }
}
