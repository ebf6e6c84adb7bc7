extension Allocator {
  /// Changes a live block's size where it lies, which counts as a free and an allocation. False,
  /// with nothing changed, unless it is a large resident block on pages and there is room after it.
  public func resize(_ address: Address, to size: UInt) throws(AllocatorError) -> Bool {
    lock.lock()
    defer { lock.unlock() }
    keepPaceWithReader()
    let request = try makeRequest(size, stream: 0, pool: 0, owner: ownerOfRequest())
    if slabs.shards.isInUse, slabs.slot(at: address) != nil { return false }
    slabs.recallLoans(&store, &ledger)
    guard let block = store[address], block.state == .live else { throw badAddress(address) }
    // Poison would go over the bytes that are kept.
    guard !hasQueue, !settings.poison, !inFlight.isCapturing, request.kind.isLarge,
      block.arena == store.arena(for: request), block.arena.isPaged, store.reserveRecords(),
      block.heap.covers(offset: block.offset, size: block.size),
      request.size <= block.size || extend(block, for: request)
    else { return false }
    if request.size < block.size { store.shorten(block, to: request.size) }
    if !watchlist.isEmpty { endWatch(of: address) }
    store.unregister(block)
    ledger.countFree(of: block.requested)
    ledger.record(.free, address: address)
    if ownerCallbacks != nil { owners.remove(address) }
    _ = handOut(block, for: request, on: 0)
    shedToLimit()
    return true
  }

  private func extend(_ block: Ref<Block>, for request: Request) -> Bool {
    var rest = request
    rest.size -= block.size
    (rest.requested, rest.span) = (rest.size, rest.size)
    guard let free = block.after, free.state == .free, free.size >= rest.size else { return false }
    refreshLimit()
    var growth = growth(rest, in: block.arena, within: ledger.counts.limit)
    growth.place = free
    guard let added = try? supplyBlock(growth) else { return false }
    store.join(added, to: block)
    return true
  }
}
