extension BlockStore {
  func check(_ audit: inout Audit, alignment: Int) {
    for arena in arenas { check(arena, &audit) }
    for heap in allHeaps { check(heap, &audit, alignment: alignment) }
    for lane in lanes {
      let heaps = allHeaps.filter { $0.arena.lane == lane }
      let inUse = heaps.flatMap(\.blocks).filter { !$0.isUnused }
      audit.expect(lane.held == heaps.reduce(0) { $0 + $1.held }, "a lane's heaps add up")
      audit.expect(lane.used == inUse.reduce(0) { $0 + $1.size }, "a lane's blocks add up")
    }
    audit.expect(used == lanes.reduce(0) { $0 + $1.used }, "used adds up")
    let registered = allBlocks.filter { !$0.isUnused && self[$0.address] == $0 }
    audit.expect(registered.count == addressCount, "the table holds only blocks in use")
  }

  private func check(_ arena: Ref<Arena>, _ audit: inout Audit) {
    audit.expect(
      [arena.free, arena.idle, arena.busy].allSatisfy(\.isConsistent), "bins match sizes")
    audit.expect(
      arena.isSealed != (arena.lane.open[arena.kind.index] == arena),
      "an arena is sealed or in its lane")
    audit.expect(
      arena.heaps.allSatisfy { ($0.pages != nil) == arena.isPaged }, "an arena's heaps are alike")
    let blocks = arena.heaps.flatMap(\.blocks)
    audit.expect(
      arena.used == blocks.reduce(0) { $0 + ($1.isUnused ? 0 : $1.size) },
      "an arena's blocks add up")
    func matches(_ listed: some Sequence<Ref<Block>>, _ states: [Block.State]) -> Bool {
      listed.map(\.pointer).sorted()
        == blocks.filter { states.contains($0.state) }.map(\.pointer).sorted()
    }
    audit.expect(matches(arena.free.blocks(), [.free]), "the free index holds the free blocks")
    audit.expect(
      matches(arena.idle.blocks(), [.parked]) && matches(arena.busy.blocks(), [.parkedBusy])
        && matches(arena.busyInOrder, [.parkedBusy]),
      "parked blocks are indexed")
    audit.expect(arena.spare.isConsistent(with: blocks.filter(\.isUnused)), "idle memory is listed")
  }

  private func check(_ heap: Ref<Heap>, _ audit: inout Audit, alignment: Int) {
    audit.expect(heap.heldBytes(in: 0..<heap.memory.size) == heap.held, "a heap's pages add up")
    var before: Ref<Block>?
    for block in heap.blocks {
      audit.expect(block.offset == before?.end ?? 0 && block.size > 0, "blocks tile their heap")
      audit.expect(block.before == before && block.heap == heap, "neighbours link both ways")
      audit.expect(block.offset % alignment == 0, "blocks are aligned")
      audit.expect(block.state != .free || before?.state != .free, "free neighbours are merged")
      audit.expect(
        block.state != .headroom || before?.isUnused == false, "headroom follows a block in use")
      before = block
      guard !block.isUnused else { continue }
      audit.expect(
        heap.covers(offset: block.offset, size: block.size), "blocks in use are committed")
      guard block.state != .slab else { continue }
      audit.expect(block.requested <= block.size, "blocks hold what was asked")
      audit.expect(self[block.address] == block, "blocks in use are in the table")
    }
    audit.expect(before?.end == heap.memory.size, "blocks tile their heap")
  }
}
