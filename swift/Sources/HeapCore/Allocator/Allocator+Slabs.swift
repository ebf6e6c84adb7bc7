/// Supplying shards with slabs, and taking them back. The allocator's lock comes before a shard's.
extension Allocator {
  var allowsSlabs: Bool {
    settings.policy.usesSlabs && !settings.poison && !recorder.isOn
      && counters.maxBufferLength >= SizeClass.largest
  }

  func updateBypass() {
    for shard in allShards {
      shard.lock.lock()
      shard.isBypassed = !allowsSlabs
      shard.lock.unlock()
    }
  }

  /// Serves a small request from a new slab. Slabs never spill: nil sends it down the ladder.
  @inline(never)
  func refill(_ shard: Ref<Shard>, for size: Int) -> Address? {
    guard allowsSlabs, let map = shards?.map else { return nil }
    releaseEmptySlabs(of: shard, beyond: Shard.emptyBudget)
    let sizeClass = SizeClass(fitting: size)
    // Pool 0's small arena also has blocks of other alignments, so slabs have a lane to themselves.
    var attempt = Attempt(
      request: Request(
        requested: sizeClass.slabSize, size: sizeClass.slabSize, span: sizeClass.slabSize,
        isLarge: false, stream: Self.slabStream, pool: 0))
    var block = cachedBlock(for: attempt.request, .resident)
    if block == nil {
      refreshLimit()
      block = grow(&attempt, .resident, within: counters.limit)
    }
    guard let block else { return nil }
    shard.lock.lock()
    defer { shard.lock.unlock() }
    guard shard.addSlab(block, of: sizeClass, to: map) else {
      unclaim(block)
      return nil
    }
    block.state = .slab
    demand.note(used)
    return shard.take(size)
  }

  /// Takes over a shard's counts. With one thread this keeps the peak exact.
  @inline(__always)
  func takeTally(of shard: Ref<Shard>) {
    shard.lock.lock()
    takeTally(ofLocked: shard)
    shard.lock.unlock()
  }

  @inline(__always)
  func takeTally(ofLocked shard: Ref<Shard>) {
    let tally = shard.tally
    guard tally.allocations | tally.frees != 0 else { return }
    shard.tally = Shard.Tally()
    counters.peakLive = max(counters.peakLive, counters.live &+ tally.peakLive)
    counters.live &+= tally.live
    counters.allocations &+= tally.allocations
    counters.frees &+= tally.frees
    counters.allocatedBytes &+= tally.allocatedBytes
  }

  /// Runs `body` with every shard still, and its counts taken over.
  func withShardsStill<Result>(_ body: () -> Result) -> Result {
    shards?.lockAll()
    defer { shards?.unlockAll() }
    // Shards that shrank go first, or memory that moved between threads would count twice.
    for shard in allShards where shard.tally.live < 0 { takeTally(ofLocked: shard) }
    for shard in allShards { takeTally(ofLocked: shard) }
    return body()
  }

  /// Takes the lock itself.
  @inline(never)
  func settle(_ shard: Ref<Shard>) {
    lock.holding {
      takeTally(of: shard)
      releaseEmptySlabs(of: shard)
      leaveModeIfWellBelowLimit()
      shedToLimit()
    }
  }

  func releaseEmptySlabs() { for shard in allShards { releaseEmptySlabs(of: shard) } }

  /// False if no slot at `address` is in the state that `ending` needs.
  @inline(never)
  func endSlot(at address: Address, _ ending: Ending) -> Bool {
    guard let (slab, slot) = shards?.lockSlot(at: address) else { return false }
    let (shard, word) = (slab.shard, slab.slots[slot])
    defer { shard.lock.unlock() }
    let flags = word & (Slab.freeFlag | Slab.deferredFlag)
    guard flags == (ending == .complete ? Slab.deferredFlag : 0) else { return false }
    if ending == .complete { land(Int(word - flags)) } else { shard.countFree(of: Int(word)) }
    if ending == .freeLater {
      slab.slots[slot] |= Slab.deferredFlag
      counters.inFlight += Int(word)
    } else {
      shard.putBack(slot, in: slab)
    }
    takeTally(ofLocked: shard)
    return true
  }

  func describeSlot(at address: Address) -> BlockInfo? {
    guard let (slab, slot) = shards?.lockSlot(at: address) else { return nil }
    defer { slab.shard.lock.unlock() }
    guard slab.slots[slot] < Slab.deferredFlag else { return nil }
    var extent = slab.block.extent
    extent.offset += Int(address - slab.base)
    extent.length = Int(slab.slotSize)
    return BlockInfo(
      requested: Int(slab.slots[slot]), size: extent.length,
      contents: device.contents(of: extent, address: address), stream: 0, isSpilled: false)
  }

  private var allShards: some Sequence<Ref<Shard>> {
    [shards].lazy.compactMap { $0?.all }.joined()
  }

  /// A device without a queue has all its requests on stream 0, so this one is unused.
  private static var slabStream: Stream { 1 }

  private func releaseEmptySlabs(of shard: Ref<Shard>, beyond budget: Int = -1) {
    guard let map = shards?.map else { return }
    shard.lock.lock()
    if shard.emptyBytes > budget { shard.removeEmptySlabs(from: map) { unclaim($0) } }
    shard.lock.unlock()
  }
}
