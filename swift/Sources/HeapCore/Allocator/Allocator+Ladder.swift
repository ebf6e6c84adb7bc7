/// The state of one request on its way down the ladder.
struct Attempt {
  var request: Request
  /// Why the device last refused, if it did.
  var refusal: String?
  /// What would make room to page, if the lack of that was the refusal.
  var remedy: String?
  var flushes = 0
  var lastFlushHelped = true
  var hasCleared = false
}

extension Allocator {
  /// The slow path. Each rung costs more than the one above it.
  @inline(never)
  func climbLadder(_ request: Request) throws(AllocatorError) -> Ref<Block> {
    var attempt = Attempt(request: request)
    wakePagerIfDue(for: request)
    while true {
      slabs.recallLoans(&store, &ledger)
      inFlight.reclaim(&store, &ledger)
      shedToLimit()  // Ends an overshoot, before a new block pins its heap.
      if let block = cachedBlock(for: request) { return block }

      if let block = try waitInsteadOfGrowing(for: request) { return block }

      if !isOnlyRearranging(for: request) { refreshLimit() }
      if askPagerToClear(&attempt) { continue }
      if let block = grow(&attempt, within: ledger.counts.limit) { return block }

      if pagerLine?.hasMadeRoom == true, askPagerForRoom(&attempt) { continue }

      if attempt.flushes == 0 { ledger.countRetry() }
      if mayGainByPurging(attempt), purge(.resident) > 0,
        let block = grow(&attempt, within: ledger.counts.limit)
      {
        return block
      }

      guard shouldFlush(attempt) else { if askPagerForRoom(&attempt) { continue } else { break } }
      let outcome = flushAndWait(&attempt)
      if outcome == .interrupted { throw .interrupted }
      if outcome == .unsafe {
        if let block = grow(&attempt, within: unlimited) { return block }
        break
      }
    }

    if let block = growOnFreshLimit(&attempt) ?? page(&attempt) { return block }

    // Idle spilled memory counts against the hard limit, and takes up address space and disk.
    if dropTwins() { _ = flushAndWait(&attempt) }
    if purge() > 0, let block = grow(&attempt, within: ledger.counts.limit) ?? page(&attempt) {
      return block
    }
    if let block = lastResort(&attempt) { return block }
    throw outOfMemory(attempt)
  }

  /// Takes more from the device, while keeping that backing's bytes within `ceiling`.
  func grow(_ attempt: inout Attempt, _ backing: Backing = .resident, within ceiling: Int)
    -> Ref<Block>?
  {
    let request = backing == .spill ? attempt.request.spilled : attempt.request
    if isTended { Registry.startTending() }
    do throws(DeviceError) {
      guard store.reserveRecords(), let arena = store.openArena(for: request) else {
        throw .noRoomForRecords
      }
      // A few scattered empty slabs would pin a whole page each.
      if request.kind.isLarge && settings.policy.commitsPages { slabs.releaseEmptySlabs(&store) }
      return try supplyBlock(growth(request, in: arena, within: ceiling))
    } catch {
      attempt.refusal = error.cause
      return nil
    }
  }

  func growth(_ request: Request, in arena: Ref<Arena>, within ceiling: Int) -> Growth {
    Growth(
      request: request, arena: arena, ceiling: ceiling, isCapturing: inFlight.isCapturing,
      isRestless: watchlist.hasMoved)
  }

  @inline(never)
  func outOfMemory(_ attempt: Attempt) -> AllocatorError {
    ledger.countOutOfMemory()
    recordFailure(of: attempt.request)
    let text = shortage(of: attempt.request)
      .outOfMemory(refusal: attempt.refusal, remedy: attempt.remedy)
    return AllocatorError(.outOfMemory, namingHolders(after: text))
  }

  /// Growing by pages has already drawn on the idle ones. While paging, a purge on each request
  /// would only drop those that the next smaller request can use.
  private func mayGainByPurging(_ attempt: Attempt) -> Bool {
    !ledger.counts.exceedingSystemRAM || !supply.growsByPages(under: settings.policy)
      || attempt.refusal != nil || hasFreedStraddlingBlock
  }
}
