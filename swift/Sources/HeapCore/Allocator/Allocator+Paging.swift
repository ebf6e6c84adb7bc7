/// `permitExceedingSystemRAM`: taking pageable memory when the program truly needs more than
/// the limit.
extension Allocator {
  /// It is asked without the lock, and returns true to refuse a request of that size.
  public func setPagingCallback(_ callback: ((Int) -> Bool)?) {
    lock.holding { pagingCallback = callback }
  }

  func page(_ attempt: inout Attempt) -> Ref<Block>? {
    guard settings.permitExceedingSystemRAM, !isPagingRefused(&attempt),
      let block = spill(&attempt, isTwin: false)
    else { return nil }
    if traits.paysForEachSpilledAccess && spillPlanner == nil { spillPlanner = SpillPlanner() }
    return block
  }

  func spill(_ attempt: inout Attempt, isTwin: Bool) -> Ref<Block>? {
    guard let spilling = abilities.spilling,
      let block = spilledBlock(&attempt, on: spilling, isTwin: isTwin)
    else { return nil }
    warnOfPaging(attempt.request, on: spilling, isFirst: ledger.beginExceeding())
    return block
  }

  /// Stands in for the usual path, for large requests while there is a planner.
  @inline(never)
  func plannedBlock(for request: Request) throws(AllocatorError) -> Ref<Block> {
    var attempt = Attempt(request: request)
    let limit = ledger.counts.limit
    let isChosen =
      request.pool == 0 && spillPlanner?.shouldSpill(request.size, limit: limit) == true
    let ready = (isChosen ? page(&attempt) : nil) ?? cachedBlock(for: request)
    let block = if let ready { ready } else { try climbLadder(request) }
    spillPlanner?.noteAllocation(
      at: block.address, size: request.size, isSpilled: block.arena.backing == .spill,
      used: store.used)
    return block
  }

  @inline(never)
  func tellPlanner(ofEnded address: Address) {
    spillPlanner?.noteFree(at: address, used: store.used, limit: ledger.counts.limit)
    if spillPlanner?.isObsolete(limit: ledger.counts.limit) == true { spillPlanner = nil }
  }

  /// What the setting leaves for spilled blocks.
  var spillLimit: Int {
    settings.spillLimit.map { $0 - (abilities.adopting?.adoptedBytes ?? 0) } ?? unlimited
  }

  func isPagingRefused(_ attempt: inout Attempt) -> Bool {
    guard !ledger.counts.exceedingSystemRAM, let refuses = pagingCallback else { return false }
    lock.unlock()
    let isRefused = refuses(attempt.request.requested)
    lock.lock()
    guard isRefused else { return false }
    attempt.refusal = "a search for what fits is running, and paging would mislead it"
    spillPlanner = nil
    return true
  }

  private func spilledBlock(_ attempt: inout Attempt, on spilling: any Spilling, isTwin: Bool)
    -> Ref<Block>?
  {
    // Other large blocks on pages go on even when cached, to straddle or be recycled.
    if isTwin || !attempt.request.kind.isLarge || hasBuffers,
      let block = cachedBlock(for: attempt.request.spilled)
    {
      return block
    }
    let capacity: Int
    do {
      capacity = try spilling.spillCapacity(spilled: ledger.counts.spilled)
    } catch {
      attempt.refusal = error.cause
      return nil
    }
    let ceiling = min(capacity, spillLimit)
    (attempt.refusal, attempt.remedy) = (nil, nil)
    if !isTwin, let block = straddlingBlock(for: attempt.request, within: ceiling) {
      return block
    }
    if let block = grow(&attempt, .spill, within: ceiling) { return block }
    if attempt.refusal == nil && ledger.counts.held + attempt.request.size <= ledger.hardLimit {
      let (spilled, place) = (ledger.counts.spilled, spilling.spillPlace ?? "spill memory")
      let room =
        "room for \(max(0, ceiling - spilled).asBytes) beside the \(spilled.asBytes) spilled"
      let freeing =
        abilities.files == nil
        ? "free some of \(place)" : "free disk space or choose another spill_dir"
      (attempt.refusal, attempt.remedy) =
        ceiling < capacity
        ? ("the spill limit of \(ceiling.asBytes) leaves \(room)", "raise spill_limit")
        : ("\(place) has \(room)", freeing)
    }
    return nil
  }
}
