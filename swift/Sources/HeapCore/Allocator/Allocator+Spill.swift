/// `permitExceedingSystemRAM`: taking pageable memory when the program truly needs more than
/// the limit.
extension Allocator {
  /// It is asked without the lock, and returns true to refuse a request of that size.
  public func setPagingCallback(_ callback: ((Int) -> Bool)?) {
    lock.holding { pagingCallback = callback }
  }

  func page(_ attempt: inout Attempt) -> Ref<Block>? {
    guard settings.permitExceedingSystemRAM else { return nil }
    guard attempt.isPagingRefused != true else {
      attempt.refusal = "a search for what fits is running, and paging would mislead it"
      return nil
    }
    // A large block on pages goes on even when cached, to be split or recycled.
    return spill(&attempt, takesCached: !attempt.request.kind.isLarge || hasBuffers)
  }

  func spill(_ attempt: inout Attempt, takesCached: Bool) -> Ref<Block>? {
    guard let spilling = abilities.spilling,
      let block = (takesCached ? cachedBlock(for: attempt.request.spilled) : nil)
        ?? newSpilledBlock(&attempt, on: spilling)
    else { return nil }
    warnOfPaging(attempt.request, on: spilling, isFirst: ledger.beginExceeding())
    return block
  }

  /// What the setting leaves for spilled blocks.
  var spillLimit: Int {
    settings.spillLimit.map { $0 - (abilities.adopting?.adoptedBytes ?? 0) } ?? unlimited
  }

  /// Its pages cannot move, so only a purge makes them useful again.
  var hasFreedSplitBlock: Bool {
    store.arenas.contains { $0.isSealed && $0.heaps.contains { $0.spilledTail > 0 && $0.isEmpty } }
  }

  private func newSpilledBlock(_ attempt: inout Attempt, on spilling: any Spilling) -> Ref<Block>? {
    let capacity: Int
    do {
      capacity = try spilling.spillCapacity(spilled: ledger.counts.spilled)
    } catch {
      attempt.refusal = error.cause
      return nil
    }
    let ceiling = min(capacity, spillLimit)
    (attempt.refusal, attempt.remedy) = (nil, nil)
    if let block = splitBlock(for: attempt, within: ceiling) { return block }
    if let block = grow(&attempt, .spill, within: ceiling) { return block }
    if attempt.refusal == nil && ledger.counts.held + attempt.request.size <= ledger.hardLimit {
      let (spilled, place) = (ledger.counts.spilled, spilling.spillPlace ?? "spill memory")
      let room =
        "room for \(max(0, ceiling - spilled).asBytes) beside the \(spilled.asBytes) paged"
      let freeing =
        abilities.files == nil
        ? "free some of \(place)" : "choose a spill_dir with more room"
      (attempt.refusal, attempt.remedy) =
        ceiling < capacity
        ? ("the spill limit of \(ceiling.asBytes) leaves \(room)", "raise spill_limit")
        : ("\(place) has \(room)", freeing)
    }
    return nil
  }

  /// A block in a heap of its own, which is resident as far as the reclaimer said.
  private func splitBlock(for attempt: Attempt, within ceiling: Int) -> Ref<Block>? {
    let size = attempt.request.size.roundedUp(to: traits.pageSize)
    let head = (attempt.residentBytes ?? 0).roundedDown(to: traits.pageSize)
    guard let straddling = abilities.straddling, settings.policy.commitsPages,
      (1..<size).contains(head), head <= ledger.room(for: .resident, within: ledger.counts.limit),
      ledger.counts.held + size <= ledger.hardLimit,
      size - head <= ledger.room(for: .spill, within: ceiling)
    else { return nil }
    // Only the other policy's arenas have whole heaps. Sealed, this one serves nothing else.
    var whole = attempt.request
    whole.kind.policy = .mps
    guard store.reserveRecords(), let arena = store.openArena(for: whole) else { return nil }
    store.seal(arena)
    let free = try? HeapSource(device: device).addHeap(
      size: size, spilledTail: size - head, on: straddling, to: arena, &store, &ledger)
    return free.map { store.claim($0, at: 0, size: attempt.request.size) }
  }
}
