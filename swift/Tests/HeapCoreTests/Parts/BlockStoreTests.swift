import Testing

@testable import HeapCore

@Suite struct BlockStoreTests {
  @Test func aFreedBlockMergesWithBothNeighbours() throws {
    let parts = Parts(.host)
    let blocks = try (0..<4).map { _ in try parts.take(parts.page) }
    let arena = blocks[0].arena
    for index in [0, 2, 1] { parts.free(blocks[index]) }
    let best = try #require(arena.free.bestFit(3 * parts.page))
    #expect(best.bytes == 0..<3 * parts.page && parts.store.used == parts.page)
    #expect(parts.problems == [])
  }

  @Test(arguments: UInt64(0)..<4)
  func theIndexOfIdlePagesAgreesWithAWalk(seed: UInt64) throws {
    let parts = Parts(.cuda)
    var (random, live) = (Seeded(state: seed), [Ref<Block>]())
    for _ in 0..<300 {
      if live.count < 30 && random.below(5) < 3 {
        live.append(try parts.take((1 + random.below(24)).mebibytes))
      } else if !live.isEmpty {
        parts.free(live.remove(at: random.below(live.count)))
      }
      if random.below(8) == 0 { parts.reclaim() }
      for stream in [nil, Stream(0)] {
        let idle = parts.store.allBlocks.filter { $0.isUnused && (stream == 0 || !$0.awaitsStream) }
          .flatMap { $0.heap.runs(held: true, in: $0.wholePages) }
        let highest = parts.store.highestIdleRun(.resident, orBusyOn: stream)
        let total = parts.store.idleBytes(.resident, upTo: unlimited, orBusyOn: stream)
        #expect(highest?.bytes == idle.last && total == idle.reduce(0) { $0 + $1.count })
      }
    }
    #expect(parts.problems == [])
  }

  @Test func runsOfPagesAreFoundFromBothEndsAcrossWords() throws {
    for run in [0..<1, 0..<64, 63..<65, 64..<128, 5..<190, 199..<200] {
      var pages = try #require(PageMap(heapSize: 200 * 16, pageSize: 16))
      defer { pages.destroy() }
      let bytes = run.lowerBound * 16..<run.upperBound * 16
      pages.mark(bytes, committed: true)
      #expect(pages.firstRun(committed: true, in: 0..<3200) == bytes)
      #expect(pages.lastCommittedRun(in: 0..<3200) == bytes)
      #expect(pages.lastCommittedRun(in: 0..<bytes.lowerBound) == nil)
      #expect(pages.lastCommittedRun(in: bytes.upperBound..<3200) == nil)
    }
  }

  @Test func aLaneGoesWithItsLastHeap() throws {
    let parts = Parts(.host)
    parts.free(try parts.take(parts.page, on: 4))
    try parts.take(parts.page, on: 5)
    parts.supply.giveBack(.resident, wanted: unlimited, &parts.store, &parts.ledger)
    var dropped: [Stream] = []
    parts.store.dropEmptyArenas { dropped.append($0.stream) }
    #expect(dropped == [4] && parts.store.lanes.map(\.stream) == [5])
  }
}
