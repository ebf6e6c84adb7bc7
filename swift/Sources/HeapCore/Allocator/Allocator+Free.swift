extension Allocator {
  /// Frees the block if it is the calling thread's latest, and that takes no lock.
  @inline(__always)
  public func freeLatest(_ address: Address) -> Bool { slabs.shards.freeLatest(address) }

  @inline(__always)
  public func free(_ address: Address) throws(AllocatorError) {
    switch slabs.shards.free(address) {
    case .yes: break
    case .untidily(let shard): tidy(shard)
    case .no: try end(address, .free)
    }
  }

  /// Frees a block that work unknown to the device still uses. It is in flight until `complete`.
  public func freeLater(_ address: Address) throws(AllocatorError) { try end(address, .freeLater) }

  public func complete(_ address: Address) throws(AllocatorError) { try end(address, .complete) }

  /// What a free is to an orphan: the block stays in flight for good, and the device hears nothing.
  public func abandon(_ address: Address) throws(AllocatorError) {
    guard address != 0 else { return }
    lock.lock()
    defer { lock.unlock() }
    guard let block = store[address], block.state == .live else { throw badAddress(address) }
    end(block, .freeLater)
    owners.remove(address)
  }

  /// The block at `address`, which is on loan to no shard.
  @inline(__always)
  func block(at address: Address) -> Ref<Block>? {
    guard let block = store[address] else { return nil }
    guard let borrower = block.borrower else { return block }
    slabs.recall(borrower, &store, &ledger)
    return store[address]
  }

  @inline(never)
  private func tidy(_ shard: Ref<Shard>) {
    lock.holding {
      slabs.tidy(shard, &store, &ledger)
      ledger.endExceedingIfWellBelowLimit()
      shedToLimit()
    }
  }

  @inline(never)
  private func end(_ address: Address, _ ending: Ending) throws(AllocatorError) {
    guard address != 0 else { return }
    lock.lock()
    defer { lock.unlock() }
    slabs.recallOwn(&store, &ledger)
    if let block = block(at: address), block.state == (ending == .complete ? .deferred : .live) {
      if !watchlist.isEmpty { endWatch(of: address) }
      end(block, ending)
    } else if let bytes = slabs.endSlot(at: address, ending, &ledger) {
      if ending == .freeLater { ledger.countInFlight(bytes) }
      if ending == .complete { inFlight.complete(bytes: bytes, &ledger) }
    } else {
      throw badAddress(address)
    }
    if ending != .complete { ledger.record(.free, address: address) }
    if ownerCallbacks != nil { owners.remove(address) }
    if ledger.counts.exceedingSystemRAM { ledger.endExceedingIfWellBelowLimit() }
    if ledger.counts.resident > min(ledger.counts.limit, cacheLimit.watermark) { shedToLimit() }
  }

  @inline(__always)
  private func end(_ block: Ref<Block>, _ ending: Ending) {
    if ending == .complete {
      inFlight.complete(block, &ledger)
    } else {
      ledger.countFree(of: block.requested)
    }
    if ending == .freeLater { return inFlight.postpone(block, &store, &ledger) }
    inFlight.take(block, &store, &ledger)
  }

  @inline(never)
  func badAddress(_ address: Address) -> AllocatorError {
    let isOwn =
      store[address] != nil || !hasBuffers && store.allHeaps.contains { $0.memory.holds(address) }
    return .badAddress(address, isInOwnMemory: isOwn)
  }
}
