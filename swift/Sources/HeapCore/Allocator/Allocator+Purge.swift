/// Giving cached memory back to the device.
extension Allocator {
  /// Never waits, so what is in flight stays.
  public func emptyCache() {
    lock.holding {
      reclaimFinishedWork()
      purge()
    }
  }

  /// Gives back `wanted` bytes or as many as it can, spilled ones first, and returns how many.
  @discardableResult
  func purge(_ only: Backing? = nil, wanted: Int = unlimited) -> Int {
    guard captureDepth == 0 else { return 0 }
    releaseEmptySlabs()
    arenas.forEach(dissolveParkedBlocks)
    let before = counters.held
    var lacking: Int { wanted - (before - counters.held) }
    for backing in [Backing.spill, .resident] where only == nil || only == backing {
      // An empty heap of pages can shrink by the page, so it goes whole only in a full purge.
      if wanted == unlimited { releaseEmptyHeaps(backing) }
      for run in idleRuns(backing, wanted: lacking) { try? decommit(run.bytes, in: run.heap) }
      releaseEmptyHeaps(backing, wanted: lacking)
    }
    dropEmptyArenas()
    countPurge(before - counters.held)
    return before - counters.held
  }

  /// Gives back what the cache holds above the limits.
  @inline(never)
  func shedToLimit() {
    guard counters.resident > counters.limit || counters.held > hardLimit else { return }
    reclaimFinishedWork()
    if counters.resident > counters.limit {
      purge(.resident, wanted: counters.resident - counters.limit)
    }
    if counters.held > hardLimit { purge(wanted: counters.held - hardLimit) }
  }

  func countPurge(_ bytes: Int) {
    guard bytes > 0 else { return }
    counters.purges += 1
    demand.forget(used: used)
    churn = Churn()
    if recorder.isOn { record(.purge, bytes: bytes) }
  }
}
