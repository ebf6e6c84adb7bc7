/// The state of one request on its way down the ladder.
struct Attempt {
  var request: Request
  /// Why the device last refused, if it did.
  var refusal: String?
  /// What would make room to page, if the lack of that was the refusal.
  var remedy: String?
  var flushes = 0
  var lastFlushHelped = true
  /// A flush has given up on the queue.
  var hasStalled = false
  var hasRetried = false
  var hasCompacted = false
  /// Nil until the paging callback has been asked.
  var isPagingRefused: Bool?
  /// Set by a reclaimer that wants the block to spill: how much of it should stay resident.
  var residentBytes: Int?
}

extension Allocator {
  /// The slow path. Each rung costs more than the one above it.
  @inline(never)
  func climbLadder(_ request: Request) throws(AllocatorError) -> Ref<Block> {
    var attempt = Attempt(request: request)
    // Another library's capture, which nobody has announced.
    let isCaptured = abilities.streams?.isCapturing(request.stream) == true
    if isCaptured { inFlight.beginCapture() }
    defer { if isCaptured { try? inFlight.endCapture() } }

    if takeNotice(of: request) {
      let spills = ask(for: .notice, &attempt) != .none
      if let block = (spills ? page(&attempt) : nil) ?? cachedBlock(for: request) { return block }
    }

    while true {
      slabs.recallLoans(&store, &ledger)
      inFlight.reclaim(isHurried: watchlist.isCrowded, &store, &ledger)
      shedToLimit()  // Ends an overshoot, before a new block pins its heap.
      if let block = cachedBlock(for: request) { return block }

      if let block = try waitInsteadOfGrowing(for: request) { return block }

      if !isOnlyRearranging(for: request) { refreshLimit() }
      if isRoomScattered(attempt), ask(for: .contiguousRoom, &attempt) == .retry { continue }
      if let block = grow(&attempt, within: ledger.counts.limit) { return block }

      if watchlist.hasMadeRoom, ask(for: .room, &attempt) == .retry { continue }

      if !exchange(&attempt.hasRetried, with: true) { ledger.countRetry() }
      if watchlist.isCrowded { inFlight.reclaim(&store, &ledger) }
      if mayGainByPurging(attempt), purge(.resident) > 0,
        let block = grow(&attempt, within: ledger.counts.limit)
      {
        return block
      }

      if shouldFlush(attempt) {
        let outcome = flushAndWait(&attempt, mayGiveUp: settings.permitExceedingSystemRAM)
        if outcome == .interrupted { throw .interrupted }
        if outcome == .done { continue }
        if let block = grow(&attempt, within: unlimited) { return block }
      }

      if ask(for: .room, &attempt) != .retry { break }
    }

    if let block = growOnFreshLimit(&attempt) ?? page(&attempt) { return block }

    // Idle spilled memory counts against the hard limit, and takes up address space and disk.
    if dropShadows() || attempt.hasStalled { _ = flushAndWait(&attempt, mayGiveUp: false) }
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
    abilities.streams?.beginSearch()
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
      isPaging: watchlist.isCrowded)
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
      || attempt.refusal != nil || hasFreedSplitBlock
  }
}
