import Testing
import VirtualDevice

@testable import HeapCore

/// Drives an allocator at random, beside a plain list of the blocks that it should hold.
private struct Driver {
  struct Held {
    var address: Address
    var size: Int
    var stream: Stream
    var span: Range<Address>
    var isDeferred = false
  }

  let rig: Rig
  var random: Seeded
  var changesPolicy = false
  var blocks: [Held] = []
  var peakLive = 0

  private var live: Int { blocks.filter { !$0.isDeferred }.reduce(0) { $0 + $1.size } }

  mutating func step() throws {
    switch random.below(100) {
    case 0..<42: try allocate(1 + random.below(1 << (4 + random.below(22))))
    case 42..<78: try end(deferring: random.below(8) == 0)
    case 78..<90: try use()
    case 90..<95: rig.device.queue.finish(leaving: random.below(4))
    case 95: rig.heap.emptyCache()
    case 96: try rig.heap.releasePool(1)
    case 97: rig.heap.tend(atMillisecond: random.below(100_000))
    case 98:
      let (policy, poison) = (random.below(2) == 0 ? Policy.mps : .adaptive, random.below(4) == 0)
      if changesPolicy { try rig.change { ($0.policy, $0.poison) = (policy, poison) } }
    default:
      let limit = (8 + random.below(120)).mebibytes
      try rig.change { $0.memoryLimit = limit }
    }
    let stats = rig.heap.peekStats()
    #expect(stats.live == live && stats.peakLive == peakLive && stats.cached >= 0)
    rig.check()
  }

  mutating func finish() throws {
    while !blocks.isEmpty { try end(deferring: false) }
    rig.device.shouldFail = { _ in false }
    try rig.heap.releasePool(1)
    try rig.heap.flush()
    try rig.heap.flush()
    rig.heap.emptyCache()
    rig.check()
    #expect(rig.stats.held == 0 && rig.stats.inFlight == 0 && !rig.stats.exceedingSystemRAM)
    #expect(rig.device.objectCount == 0)
  }

  /// Replaces any giant block with one of `size`, as a concatenation would.
  mutating func regrow(to size: Int) throws {
    let old = blocks.indices.filter { blocks[$0].size > 64.mebibytes && !blocks[$0].isDeferred }
    try allocate(size)
    for index in old.reversed() { try rig.heap.free(blocks.remove(at: index).address) }
  }

  private mutating func allocate(_ size: Int) throws {
    let (stream, pool) = (Stream(random.below(3)), Pool(random.below(12) == 0 ? 1 : 0))
    let address: Address
    do {
      address = try rig.heap.allocate(UInt(size), stream: stream, pool: pool)
    } catch {
      #expect(error.kind == .outOfMemory && error.message.contains("was made to fail"))
      return
    }
    let span = rig.device.span(of: address, size: size)
    #expect(span.lowerBound % Address(rig.heap.traits.alignment) == 0)
    #expect(!blocks.contains { $0.span.overlaps(span) })
    #expect(rig.device.queue.streams(using: span).allSatisfy { $0 == stream })
    blocks.append(Held(address: address, size: size, stream: stream, span: span))
    peakLive = max(peakLive, live)
  }

  private mutating func end(deferring: Bool) throws {
    guard !blocks.isEmpty else { return }
    let index = random.below(blocks.count)
    if blocks[index].isDeferred {
      try rig.heap.complete(blocks.remove(at: index).address)
    } else if deferring {
      try rig.heap.freeLater(blocks[index].address)
      blocks[index].isDeferred = true
    } else {
      try rig.heap.free(blocks.remove(at: index).address)
    }
  }

  private mutating func use() throws {
    guard let block = blocks.randomElement(using: &random), !block.isDeferred else { return }
    let stream = random.below(3) == 0 ? Stream(random.below(3)) : block.stream
    rig.device.submit(using: block.address, size: block.size, on: stream)
    try rig.heap.recordStream(stream, on: block.address)
  }
}

@Suite struct RandomSequenceTests {
  @Test(arguments: Like.allCases, [Policy.adaptive, .mps])
  func agreeWithTheModel(like: Like, policy: Policy) throws {
    for seed in UInt64(0)..<4 {
      let rig = try Rig(like, limit: 64.mebibytes) { $0.policy = policy }
      if like == .metal && seed == 2 {
        rig.device.queue.useCommandBuffers(of: 4)
        rig.heap.setWaitCallback(rig.device.queue.waitForOldest)
      }
      var faults = Seeded(state: seed)
      if seed % 2 == 1 { rig.device.shouldFail = { _ in faults.below(6) == 0 } }
      var driver = Driver(rig: rig, random: Seeded(state: seed), changesPolicy: seed >= 2)
      for _ in 0..<400 { try driver.step() }
      try driver.finish()
    }
  }

  @Test(arguments: UInt64(0)..<4)
  func agreeWithTheModelBesideAGrowingGiant(seed: UInt64) throws {
    let rig = try Rig(.cuda)
    var faults = Seeded(state: seed)
    if seed % 2 == 1 { rig.device.shouldFail = { _ in faults.below(20) == 0 } }
    var (driver, hadHeadroom) = (Driver(rig: rig, random: Seeded(state: seed)), false)
    for step in 0..<300 {
      try driver.regrow(to: 100.mebibytes + step * 200_000)
      hadHeadroom = hadHeadroom || rig.heap.store.allBlocks.contains { $0.state == .headroom }
      try driver.step()
      try rig.change { $0.memoryLimit = nil }
    }
    #expect(hadHeadroom)
    try driver.finish()
  }

  @Test(arguments: Like.allCases)
  func everythingCoalescesInEveryOrderOfFrees(like: Like) throws {
    let orders = (0..<256).map { code in (0..<4).map { code >> (2 * $0) & 3 } }
    for order in orders where Set(order).count == 4 {
      let rig = try Rig(like)
      // Beside this, the heap is no giant's, which smaller blocks would keep out of.
      try rig.allocate(800.mebibytes)
      try rig.cache(40.mebibytes)
      let blocks = try [4, 8, 12, 16].map { try rig.allocate($0.mebibytes) }
      for index in order { try rig.free(blocks[index]) }
      try rig.allocate(40.mebibytes)
      #expect(rig.stats.committed == 840.mebibytes)
    }
  }

  @Test func validateNoticesDamage() throws {
    let rig = try Rig(.host)
    let address = try rig.allocate(4.mebibytes)
    let block = try #require(rig.heap.store[address])
    block.size -= 64
    #expect(failure(of: rig.heap.validate)?.message.contains("blocks tile their heap") == true)
    block.size += 64
  }

  @Test func eachSmallSizeHasTheTightestClass() {
    let slotSizes = (1...SizeClass.largest).map { SizeClass(fitting: $0).slotSize }
    let offered = Set(slotSizes)
    #expect(offered.count == SizeClass(fitting: SizeClass.largest).index + 1)
    #expect(offered.count == SizeClass.count)
    #expect(offered.allSatisfy { $0 % 64 == 0 && slotSizes[$0 - 1] == $0 })
    #expect(zip(1..., slotSizes).allSatisfy { (0..<max(64, $1 / 16)).contains($1 - $0) })
  }
}
