/// Paging only the excess of a block that takes most of the room, such as a server's cache.
extension Allocator {
  /// A block in a heap of its own, which fills the device and spills the rest within `ceiling`.
  ///
  /// It is only for the block that begins the paging. In a loop that keeps passing the limit, such
  /// a heap would be made afresh each time, and the planner does better.
  func straddlingBlock(for request: Request, within ceiling: Int) -> Ref<Block>? {
    guard let straddling = abilities.straddling, settings.policy.commitsPages, request.pool == 0,
      spillPlanner == nil, !ledger.counts.exceedingSystemRAM
    else { return nil }
    let limit = ledger.counts.limit
    let (forTemporaries, worthwhile) = (limit / 256, min(limit / 8, 1024.mebibytes))
    let room = max(0, ledger.room(for: .resident, within: limit) - forTemporaries)
    let size = request.size.roundedUp(to: traits.pageSize)
    let head = room.roundedDown(to: traits.pageSize)
    guard head > 0, head >= worthwhile, head < size, ledger.counts.held + size <= ledger.hardLimit,
      size - head <= ledger.room(for: .spill, within: ceiling)
    else { return nil }
    // Only the other policy's arenas have whole heaps. Sealed, this one serves nothing else.
    var whole = request
    whole.kind.policy = .mps
    guard store.reserveRecords(), let arena = store.openArena(for: whole) else { return nil }
    store.seal(arena)
    let free = try? HeapSource(device: device).addHeap(
      size: size, spilledTail: size - head, on: straddling, to: arena, &store, &ledger)
    return free.map { store.claim($0, at: 0, size: request.size) }
  }

  /// Its pages cannot move, so only a purge makes them useful again.
  var hasFreedStraddlingBlock: Bool {
    store.arenas.contains { $0.isSealed && $0.heaps.contains { $0.spilledTail > 0 && $0.isEmpty } }
  }
}
