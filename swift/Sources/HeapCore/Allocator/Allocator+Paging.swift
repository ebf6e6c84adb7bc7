import CSystem

/// `permitExceedingSystemRAM`: taking pageable memory when the program truly needs more than
/// the limit.
extension Allocator {
  /// It is asked without the lock, and returns true to refuse a request of that size.
  public func setPagingCallback(_ callback: ((Int) -> Bool)?) {
    lock.holding { pagingCallback = callback }
  }

  func page(_ attempt: inout Attempt) -> Ref<Block>? {
    guard settings.permitExceedingSystemRAM, let spilling = abilities.spilling,
      !isPagingRefused(&attempt), let block = spilledBlock(&attempt, on: spilling)
    else { return nil }
    if ledger.beginExceeding(), let place = spilling.spillPlace { warnOfPaging(to: place) }
    if traits.paysForEachSpilledAccess && spillPlanner == nil { spillPlanner = SpillPlanner() }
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

  private func isPagingRefused(_ attempt: inout Attempt) -> Bool {
    guard !ledger.counts.exceedingSystemRAM, let refuses = pagingCallback else { return false }
    lock.unlock()
    let isRefused = refuses(attempt.request.requested)
    lock.lock()
    guard isRefused else { return false }
    attempt.refusal = "a search for what fits is running, and paging would mislead it"
    spillPlanner = nil
    return true
  }

  private func spilledBlock(_ attempt: inout Attempt, on spilling: any Spilling) -> Ref<Block>? {
    // Large blocks on pages go through `grow` even when cached, to be recycled.
    if !attempt.request.kind.isLarge || hasBuffers,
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
    let ceiling = min(capacity, settings.spillLimit ?? unlimited)
    attempt.refusal = nil
    if let block = straddlingBlock(for: attempt.request, within: ceiling) { return block }
    if let block = grow(&attempt, .spill, within: ceiling) { return block }
    if attempt.refusal == nil && ledger.counts.held + attempt.request.size <= ledger.hardLimit {
      let bound = ceiling < capacity ? "the spill limit" : spilling.spillPlace ?? "spill memory"
      let room = max(0, ceiling - ledger.counts.spilled)
      attempt.refusal = "\(bound) leaves room for \(room.asBytes)"
    }
    return nil
  }

  private func warnOfPaging(to place: String) {
    let warning = """
      metalheap: warning: the \(traits.name) memory limit of \(ledger.counts.limit.asBytes) is \
      reached, so paging to \(place) has begun. That is slower. To get an out-of-memory error \
      instead, as a search for a batch size needs, put that code in \
      `with metalheap.paging(False):`. For the whole run, pass \
      permit_exceeding_system_ram=False or set METALHEAP_PERMIT_EXCEEDING_SYSTEM_RAM=0.

      """
    _ = write(STDERR_FILENO, warning, warning.utf8.count)
  }
}
