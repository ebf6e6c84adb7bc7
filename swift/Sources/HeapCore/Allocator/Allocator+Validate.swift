/// Counts up the allocator's state afresh, and notes each invariant that it breaks.
private struct Audit {
  var problems: [String] = []
  var (live, inFlight, held, spilled, used) = (0, 0, 0, 0, 0)
  var (addressed, waiting, quarantined, emptySlabBytes) = (0, 0, 0, 0)

  mutating func expect(_ holds: Bool, _ invariant: String) {
    if !holds && !problems.contains(invariant) { problems.append(invariant) }
  }
}

extension Allocator {
  /// Checks every invariant.
  public func validate() throws(AllocatorError) {
    let problems = lock.holding { withShardsStill(audit) }
    guard problems.isEmpty else {
      throw AllocatorError(.corrupt, "it is not true that " + problems.joined(separator: "; "))
    }
  }

  private func audit() -> [String] {
    var audit = Audit()
    for arena in arenas { check(arena, &audit) }
    audit.expect(audit.live == counters.live, "live adds up")
    audit.expect(audit.inFlight == counters.inFlight, "in flight adds up")
    audit.expect(audit.held == counters.held, "held adds up")
    audit.expect(audit.spilled == counters.spilled, "spilled adds up")
    audit.expect(audit.used == used, "used adds up")
    audit.expect(counters.live + counters.inFlight <= used, "blocks hold what was asked")
    audit.expect(counters.peakHeld >= counters.held, "peak held is a peak")
    audit.expect(counters.peakLive >= counters.live, "peak live is a peak")
    audit.expect(audit.addressed == addresses.count, "the table holds only live blocks")
    audit.expect(audit.waiting == waiting.count, "each waiting block is listed once")
    audit.expect(audit.quarantined == quarantine.count, "each quarantined block is listed once")
    audit.expect(
      audit.emptySlabBytes == shards?.all.reduce(0) { $0 + $1.emptyBytes } ?? 0,
      "empty slabs add up")
    return audit.problems
  }

  private func check(_ arena: Ref<Arena>, _ audit: inout Audit) {
    audit.expect(arena.free.isConsistent && arena.parked.isConsistent, "bins match sizes")
    audit.expect(
      arena.isSealed
        != (arena.lane.pointer.pointee[isLarge: arena.isLarge, arena.backing] == arena),
      "an arena is sealed or in its lane")
    let blocks = arena.heaps.flatMap(\.blocks)
    func matches(_ listed: some Sequence<Ref<Block>>, _ states: [Block.State]) -> Bool {
      listed.map(\.pointer).sorted()
        == blocks.filter { states.contains($0.state) }.map(\.pointer).sorted()
    }
    audit.expect(matches(arena.free.blocks(), [.free]), "the free index holds the free blocks")
    audit.expect(
      matches(arena.parked.blocks(), [.parked, .parkedBusy]), "parked blocks are indexed")
    audit.expect(matches(arena.headroom, [.headroom]), "headroom is listed")
    for heap in arena.heaps { check(heap, &audit) }
    for block in blocks where !block.isUnused { check(block, &audit) }
  }

  private func check(_ heap: Ref<Heap>, _ audit: inout Audit) {
    let held = heap.heldRanges(in: 0..<heap.memory.size).reduce(0) { $0 + $1.count }
    audit.expect(held == heap.held, "a heap's pages add up")
    audit.held += held
    if heap.memory.backing == .spill { audit.spilled += held }
    var before: Ref<Block>?
    for block in heap.blocks {
      audit.expect(block.offset == before?.end ?? 0 && block.size > 0, "blocks tile their heap")
      audit.expect(block.before == before && block.heap == heap, "neighbours link both ways")
      audit.expect(block.offset % traits.alignment == 0, "blocks are aligned")
      audit.expect(block.state != .free || before?.state != .free, "free neighbours are merged")
      audit.expect(
        block.state != .headroom || before?.isUnused == false, "headroom follows a block in use")
      before = block
    }
    audit.expect(before?.end == heap.memory.size, "blocks tile their heap")
  }

  private func check(_ block: Ref<Block>, _ audit: inout Audit) {
    audit.used += block.size
    audit.expect(
      block.heap.pages?.covers(offset: block.offset, size: block.size) ?? true,
      "blocks in use are committed")
    if block.state == .slab { return check(slabIn: block, &audit) }
    audit.expect(block.requested <= block.size, "blocks hold what was asked")
    if block.state == .live || block.state == .deferred {
      audit.addressed += 1
      audit.expect(addresses[block.address] == block, "live blocks are in the table")
    }
    switch block.state {
    case .live: audit.live += block.requested
    case .deferred, .parkedBusy, .waiting: audit.inFlight += block.requested
    case .quarantined: audit.quarantined += 1
    case .free, .headroom, .slab, .parked: break
    }
    if block.state == .waiting { audit.waiting += 1 }
  }

  private func check(slabIn block: Ref<Block>, _ audit: inout Audit) {
    guard let slab = shards?.map[block.address], slab.block == block else {
      return audit.expect(false, "slabs are in the map")
    }
    let words = UnsafeBufferPointer(start: slab.slots, count: Int(slab.slotCount))
    let taken = words.filter { $0 & Slab.freeFlag == 0 }
    for word in taken {
      let requested = Int(word & ~Slab.deferredFlag)
      if word & Slab.deferredFlag == 0 {
        audit.live += requested
      } else {
        audit.inFlight += requested
      }
      audit.expect(requested <= slab.slotSize, "slots hold what was asked")
    }
    var (slot, chained) = (Int(slab.firstFree), 0)
    while slot < words.count && chained <= words.count {
      (slot, chained) = (Int(words[slot] & ~Slab.freeFlag), chained + 1)
    }
    audit.expect(taken.count == slab.usedCount, "a slab's slots add up")
    audit.expect(chained == words.count - taken.count, "a slab's free slots are chained")
    if taken.isEmpty { audit.emptySlabBytes += block.size }
  }
}
