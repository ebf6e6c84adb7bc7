/// Keeping RAM in step with what the program touches, on a device where that is what counts.
extension Allocator {
  /// A look by the background thread at what cannot wait for `tend`. Returns how soon it wants
  /// another. Both are in nanoseconds.
  public func glance(atNanosecond now: Int) -> Int {
    guard let paging = abilities.demandPaging else { return unlimited }
    lock.lock()
    defer { lock.unlock() }
    guard !inFlight.isCapturing else { return unlimited }
    let soon = footprint?.look(at: now, store) ?? unlimited
    return min(
      soon, giveWayToTheProcess(at: now, on: paging), followBounds(at: now),
      releaseCacheWhileWaiting(at: now, on: paging), followForks(at: now))
  }

  /// A block from the supply, with its pages prepared.
  func supplyBlock(_ growth: Growth) throws(DeviceError) -> Ref<Block>? {
    let held = ledger.counts.held
    guard let block = try supply.grow(growth, &store, &ledger, &budget) else { return nil }
    updateCacheLimit()
    prepare(block, for: growth.request, hasNewPages: ledger.counts.held > held)
    return block
  }

  /// Comes between claiming a block and handing it out.
  @inline(__always)
  func prepare(_ block: Ref<Block>, for request: Request, hasNewPages: Bool) {
    guard abilities.demandPaging != nil, hasNewPages || block.size >= traits.pageSize else {
      return
    }
    let isUrgent =
      footprint?.prepare(block, isDense: request.isDense, hasNewPages: hasNewPages, store, &ledger)
      == true
    let beginsWatch = hasNewPages && budget.beginWatchingProcess(held: ledger.counts.resident)
    if isTended && (isUrgent || beginsWatch) { Registry.hurry() }
  }

  /// Gives back the RAM of unused bytes in pages that are partly in use. They are still held.
  func releaseGaps() {
    guard let paging = abilities.demandPaging, !inFlight.isCapturing else { return }
    withSlabsPaused {
      guard budget.hasGapsWorthReleasing(ledger) else { return }
      for heap in store.allHeaps where heap.arena.lendsPages(.resident) {
        var gaps = Gaps(in: heap, on: paging)
        for block in heap.blocks {
          if block.isUnused {
            for bytes in heap.runs(held: true, in: block.bytes) { gaps.add(bytes, &ledger) }
          } else if block.state == .slab {
            slabs.forEachGap(in: block) { gaps.add($0, &ledger) }
          }
        }
        gaps.finish(&ledger)
      }
    }
  }

  /// The same for a program that is still busy. Once is enough unless it has grown since, or a
  /// loop would lose the gaps that it uses in each step.
  func releaseGapsOnce() {
    if budget.hasGrownSinceReleasingGaps(ledger) { releaseGaps() }
  }

  private func giveWayToTheProcess(at now: Int, on paging: any DemandPaging) -> Int {
    guard budget.watchesProcess(held: ledger.counts.resident) else { return unlimited }
    if footprint?.hasFaulted() == true, let size = paging.processBytes(),
      budget.hasProcessGrown(to: size, at: now / 1_000_000)
    {
      slabs.recallLoans(&store, &ledger)
      let surplus = budget.surplus(inProcessOf: size, used: store.used, ledger)
      if surplus > 0 {
        let released = purge(.resident, wanted: surplus)
        budget.noteProcessShrunk(by: released)
        if released < surplus { releaseGapsOnce() }
      }
    }
    return budget.nextLookAtProcess(at: now / 1_000_000)
  }

  private func releaseCacheWhileWaiting(at now: Int, on paging: any DemandPaging) -> Int {
    guard workerWatch.isWorker, settings.idleMilliseconds != nil,
      ledger.counts.resident > Tuning.leastCache
    else { return unlimited }
    let isDue = workerWatch.shouldRelease(at: now, cpu: paging.activity.cpuNanoseconds) {
      slabs.recallLoans(&store, &ledger)
      return store.idleBytes(.resident, upTo: unlimited, orBusyOn: nil)
    }
    if isDue { purge(.resident) }
    return workerWatch.hasReleased ? unlimited : Tuning.workerInterval
  }
}
