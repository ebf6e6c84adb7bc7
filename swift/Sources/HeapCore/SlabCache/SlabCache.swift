import CSystem

/// Small blocks, and each thread's latest large one, on a device without a queue.
///
/// A method that takes the store or the ledger needs the allocator's lock, which comes before a
/// shard's.
struct SlabCache: ~Copyable {
  /// A device without a queue has all its requests on stream 0. Pool 0's small arena there has
  /// blocks of other alignments, so slabs take another lane.
  static var stream: Stream { 1 }

  let shards: Shards

  init(isWanted: Bool) { shards = Shards(isWanted: isWanted) }

  /// `releaseEverything` comes first.
  deinit { shards.destroy() }

  /// The live slot at `address`.
  func slot(at address: Address) -> (extent: Extent, requested: Int)? {
    guard let (slab, slot) = shards.lockSlot(at: address) else { return nil }
    defer { slab.shard.lock.unlock() }
    guard slab.slots[slot] < Slab.deferredFlag else { return nil }
    let start = slab.block.offset + Int(address - slab.base)
    return (slab.block.heap.extent(start..<start + Int(slab.slotSize)), Int(slab.slots[slot]))
  }

  /// While set, every request passes through the allocator's lock.
  func setBypass(_ isBypassed: Bool) {
    for shard in shards.all {
      shard.lock.holding {
        shard.isBypassed = isBypassed
        shard.forgetLatestSlot()
      }
    }
  }

  // MARK: Slabs

  /// Makes the block a slab of the calling thread's, and serves a request from it. Nil when the
  /// process is out of memory.
  func addSlab(_ block: Ref<Block>, for size: Int, _ store: inout BlockStore) -> Address? {
    let shard = shards.own
    shard.lock.lock()
    defer { shard.lock.unlock() }
    guard let map = shards.map, shard.addSlab(block, of: SizeClass(fitting: size), to: map) else {
      store.release(block)
      return nil
    }
    store.makeSlab(block)
    return shard.takeSlot(for: size)
  }

  func releaseEmptySlabs(_ store: inout BlockStore) {
    for shard in shards.all { releaseEmptySlabs(of: shard, beyond: -1, &store) }
  }

  func releaseOwnExcess(_ store: inout BlockStore) {
    releaseEmptySlabs(of: shards.own, beyond: Tuning.emptySlabBytes, &store)
  }

  func tidy(_ shard: Ref<Shard>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    recall(shard, &store, &ledger)
    releaseEmptySlabs(of: shard, beyond: -1, &store)
  }

  /// Returns the bytes requested, or nil if no slot at `address` is in the state for `ending`.
  @inline(never)
  func endSlot(at address: Address, _ ending: Ending, _ ledger: inout Ledger) -> Int? {
    guard let (slab, slot) = shards.lockSlot(at: address) else { return nil }
    let (shard, word) = (slab.shard, slab.slots[slot])
    defer { shard.lock.unlock() }
    let flags = word & (Slab.freeFlag | Slab.deferredFlag)
    guard flags == (ending == .complete ? Slab.deferredFlag : 0) else { return nil }
    if ending != .complete { shard.tally.countFree(of: Int(word)) }
    if ending == .freeLater {
      slab.slots[slot] |= Slab.deferredFlag
    } else {
      shard.putBack(slot, in: slab)
    }
    shard.handOverTally(to: &ledger)
    return Int(word - flags)
  }

  func releaseEverything(_ store: borrowing BlockStore) {
    for block in store.allBlocks where block.state == .slab {
      CSystem.free(shards.map?[block.address]?.slots)
    }
  }

  // MARK: Loans and counts

  /// Makes a block that has just been handed out the calling thread's latest.
  @inline(__always)
  func lend(_ block: Ref<Block>, serving sizes: ClosedRange<Int>, _ store: inout BlockStore) {
    let shard = shards.own
    shard.lock.holding {
      shard.returnLoan(to: &store)
      shard.loan = Latest(at: block.address, serving: sizes, requested: block.requested)
      (shard.loanOrigin, block.borrower) = (block, shard)
    }
  }

  /// Ends a shard's loan, and takes over its counts.
  @inline(__always)
  func recall(_ shard: Ref<Shard>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    shard.lock.holding {
      shard.handOverTally(to: &ledger)
      shard.returnLoan(to: &store)
    }
  }

  /// With one thread, doing this before each other request keeps the peak and the placement exact.
  @inline(__always)
  func recallOwn(_ store: inout BlockStore, _ ledger: inout Ledger) {
    if shards.isInUse { recall(shards.own, &store, &ledger) }
  }

  func recallLoans(_ store: inout BlockStore, _ ledger: inout Ledger) {
    // Loans begin and end under the allocator's lock, so this needs no shard's.
    for shard in shards.all where shard.loanOrigin != nil { recall(shard, &store, &ledger) }
  }

  /// Holds every shard still until `resume`, with its slabs and the ledger up to date.
  func pause(_ ledger: inout Ledger) {
    for shard in shards.all {
      shard.lock.lock()
      shard.forgetLatestSlot()
      shard.loanOrigin?.requested = shard.loan.requested
    }
    // Shards that shrank go first, or memory that moved between threads would count twice.
    for shard in shards.all where shard.tally.live < 0 { shard.handOverTally(to: &ledger) }
    for shard in shards.all { shard.handOverTally(to: &ledger) }
  }

  func resume() { for shard in shards.all { shard.lock.unlock() } }

  func resumeInChild() { for shard in shards.all { shard.lock.reset() } }

  /// While paused: the live blocks that a block stands for, be that itself, its slots or none.
  func liveBlocks(in block: Ref<Block>) -> [(address: Address, requested: Int)] {
    if block.state == .slab { return shards.map?[block.address]?.liveSlots ?? [] }
    return block.state == .live && block.requested > 0 ? [(block.address, block.requested)] : []
  }

  /// While paused: the bytes of a slab's heap that no slot in use covers, in order.
  func forEachGap(in block: Ref<Block>, _ body: (Range<Int>) -> Void) {
    guard let slab = shards.map?[block.address], !slab.isFull else { return }
    var start = block.offset
    for slot in 0..<Int(slab.slotCount) where slab.slots[slot] & Slab.freeFlag == 0 {
      let offset = block.offset + slot * Int(slab.slotSize)
      if start < offset { body(start..<offset) }
      start = offset + Int(slab.slotSize)
    }
    if start < block.end { body(start..<block.end) }
  }

  /// While paused.
  func check(_ audit: inout Audit, _ store: borrowing BlockStore) {
    var emptyBytes = 0
    for block in store.allBlocks where block.state == .slab {
      let slab = shards.map?[block.address]
      audit.expect(slab?.block == block, "slabs are in the map")
      slab?.check(&audit)
      if slab?.usedCount == 0 { emptyBytes += block.size }
    }
    audit.expect(emptyBytes == shards.all.reduce(0) { $0 + $1.emptyBytes }, "empty slabs add up")
  }

  private func releaseEmptySlabs(
    of shard: Ref<Shard>, beyond budget: Int, _ store: inout BlockStore
  ) {
    guard let map = shards.map else { return }
    shard.lock.holding {
      if shard.emptyBytes > budget { shard.removeEmptySlabs(from: map) { store.release($0) } }
    }
  }
}
