import Testing

@testable import HeapCore

@Suite struct HeapsBySizeTests {
  @Test(arguments: Like.allCases, [Policy.adaptive, .mps])
  func aFreedSizeCostsNoDeviceCallAgain(like: Like, policy: Policy) throws {
    let rig = try Rig(like) { $0.policy = policy }
    for size in [1, 4096, 300.kibibytes, 3.mebibytes, 600.mebibytes] {
      try rig.cache(size)
      let before = rig.stats
      try rig.cache(size)
      #expect(rig.stats.deviceCalls == before.deviceCalls)
      #expect(rig.stats.buffersMade == before.buffersMade)
    }
  }

  @Test(arguments: [
    (1, 8.mebibytes), (1.mebibytes, 8.mebibytes), (1.mebibytes + 1, 32.mebibytes),
    (9.mebibytes, 32.mebibytes), (10.mebibytes - 256, 32.mebibytes), (10.mebibytes, 1.gibibytes),
    (512.mebibytes - 256, 1.gibibytes), (512.mebibytes, 512.mebibytes),
    (512.mebibytes + 1, 528.mebibytes),
  ])
  func theMPSPolicyHasPyTorchsTiers(size: Int, heap: Int) throws {
    let rig = try Rig(.metal) { $0.policy = .mps }
    try rig.allocate(size)
    #expect(rig.stats.held == heap)
  }

  @Test func fromItsThresholdTheMPSPolicyGivesHeapsThatOnlySuchRequestsShare() throws {
    let rig = try Rig(.metal) { ($0.policy, $0.largeAllocThreshold) = (.mps, 8.mebibytes) }
    let held = try [101, 50, 7, 8].map { size in
      try rig.cache(size.mebibytes)
      return rig.stats.held >> 20
    }
    #expect(held == [102, 102, 102 + 32, 102 + 32])
  }

  @Test func pastTheLowWatermarkMPSHeapsAreExactAndEmptyOnesGo() throws {
    let rig = try Rig(.metal) {
      $0.policy = .mps
      $0.lowWatermark = 40.mebibytes
    }
    try rig.cache(2.mebibytes)
    try rig.allocate(64.mebibytes)
    #expect(rig.stats.held == 64.mebibytes)
  }

  @Test func theLowWatermarkFollowsAHighOneSetBelowIt() throws {
    let rig = try Rig(.metal) {
      $0.policy = .mps
      $0.hardLimit = 170.mebibytes
    }
    #expect(rig.heap.ledger.lowWatermark == 140.mebibytes)
  }

  @Test func theMPSPolicyRefusesPastItsHighWatermark() throws {
    let rig = try Rig(.metal, traits: { $0.size = 1000.mebibytes }, { $0.policy = .mps })
    try rig.allocate(1664.mebibytes)
    #expect(failure { try rig.allocate(64.mebibytes) }?.kind == .outOfMemory)
  }

  @Test(arguments: Like.allCases)
  func aSmallSurvivorPinsNoLargeRange(like: Like) throws {
    let rig = try Rig(like)
    for _ in 0..<20 {
      try rig.cache(64.mebibytes)
      try rig.allocate(100)
    }
    try rig.heap.flush()
    rig.heap.emptyCache()
    #expect(rig.stats.held <= max(2.mebibytes, rig.heap.traits.pageSize))
  }

  @Test(arguments: [Like.host, .cuda])
  func idlePagesServeBeforeNewOnes(like: Like) throws {
    let rig = try Rig(like)
    let blocks = try (0..<8).map { _ in try rig.allocate(8.mebibytes) }
    for index in stride(from: 0, to: 8, by: 2) { try rig.free(blocks[index]) }
    try rig.allocate(32.mebibytes)
    #expect(rig.stats.peakHeld == 64.mebibytes)
  }

  @Test(arguments: [Like.host, .cuda])
  func aFixedStepThatFragmentsSettles(like: Like) throws {
    let rig = try Rig(like)
    func step() throws -> Int {
      let before = rig.stats.deviceCalls
      let (first, second) = (try rig.allocate(8.mebibytes), try rig.allocate(8.mebibytes))
      try rig.free(first)
      let third = try rig.allocate(12.mebibytes)
      for block in [second, third] { try rig.free(block) }
      try rig.cache(20.mebibytes)
      return rig.stats.deviceCalls - before
    }
    let calls = try (0..<12).map { _ in try step() }
    // On CUDA the pages are mapped at both addresses by then.
    #expect((calls[1] > 0) == (like == .host))
    #expect(calls[6...].allSatisfy { $0 == 0 })
  }

  @Test(arguments: Like.allCases)
  func changingThePolicyKeepsLiveBlocks(like: Like) throws {
    let rig = try Rig(like)
    let old = try [100, 3.mebibytes].map { try rig.allocate($0) }
    try rig.change { $0.policy = .mps }
    let before = rig.stats.held
    let new = try rig.allocate(100)
    #expect(rig.stats.held == before + 8.mebibytes)
    for block in old + [new] { try rig.free(block) }
    rig.heap.emptyCache()
    #expect(rig.stats.held == 0)
  }
}
