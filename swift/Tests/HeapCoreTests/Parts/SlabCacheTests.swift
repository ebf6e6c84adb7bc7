import Testing

@testable import HeapCore

@Suite struct SlabCacheTests {
  @Test func aSlabServesItsClassAndGoesBackWhenEmpty() throws {
    let parts = Parts(.host)
    let slabs = SlabCache(isWanted: true)
    let (shards, size) = (slabs.shards, SizeClass(fitting: 1000).slabSize)
    let block = try #require(try parts.grow(parts.request(size, isLarge: false)))
    let first = slabs.addSlab(block, for: 1000, &parts.store)
    let addresses = [try #require(first)] + (1..<size / 1024).map { _ in shards.allocate(1024) }
    #expect(Set(addresses).count == 32 && !addresses.contains(0))
    #expect(shards.allocate(1024) == 0 && shards.allocate(64) == 0)
    for address in addresses { _ = shards.free(address) }
    slabs.recallOwn(&parts.store, &parts.ledger)
    slabs.releaseEmptySlabs(&parts.store)
    let counts = parts.ledger.counts
    #expect((counts.live, counts.peakLive, counts.frees) == (0, 1000 + 31 * 1024, 32))
    #expect(parts.store.used == 0)
  }

  @Test(arguments: [true, false])
  func aLoanGoesBackLiveOrFree(endsLive: Bool) throws {
    let parts = Parts(.host)
    let slabs = SlabCache(isWanted: true)
    let (shards, size) = (slabs.shards, 4.mebibytes)
    let block = try parts.take(size)
    let address = block.address
    slabs.lend(block, serving: size - 63...size, &parts.store)
    #expect(shards.allocate(UInt(size)) == 0)
    _ = shards.free(address)
    #expect(shards.allocate(UInt(size + 1)) == 0 && shards.allocate(UInt(size - 64)) == 0)
    if endsLive { #expect(shards.allocate(UInt(size - 1)) == address) }
    slabs.recallLoans(&parts.store, &parts.ledger)
    let requested = parts.store[address]?.requested
    #expect(requested == (endsLive ? size - 1 : nil) && parts.problems == [])
    #expect(shards.allocate(UInt(size)) == 0)
  }

  @Test func eachClassServesTheSizesThatFitIt() {
    for size in [1, 64, 65, 1024, 1025, 5000, SizeClass.largest] {
      let sizeClass = SizeClass(fitting: size)
      let (smallest, largest) = (sizeClass.sizes.lowerBound, sizeClass.sizes.upperBound)
      #expect([smallest, largest].allSatisfy { SizeClass(fitting: $0).index == sizeClass.index })
      #expect(smallest == 1 || SizeClass(fitting: smallest - 1).index == sizeClass.index - 1)
    }
  }
}
