import HeapCore
import Metal
import Testing

struct InFlightTests {
  @Test(arguments: Kind.allCases)
  func aBusyBufferIsReusedOnlyWholeAndOnItsOwnStream(kind: Kind) throws {
    let rig = try Rig(model: kind.shape)
    let busy = try rig.allocate(4.mebibytes)
    rig.fill(busy, with: 1)
    try rig.allocator.free(busy)
    rig.allocator.emptyCache()
    #expect(rig.allocator.stats().inFlight == 4.mebibytes)
    #expect(try rig.allocate(2.mebibytes) != busy)
    #expect(try rig.allocate(4.mebibytes, stream: 1) != busy)
    #expect(try rig.allocate(4.mebibytes) == busy)
    rig.commit()
    try rig.check()
  }

  @Test func aBufferRecordedOnAnotherStreamWaitsForItsWork() throws {
    let rig = try Rig()
    let shared = try rig.allocate(4.mebibytes)
    try rig.allocator.recordStream(1, on: shared)
    rig.fill(shared, with: 1)
    try rig.allocator.free(shared)
    #expect(rig.allocator.stats().inFlight == 4.mebibytes)
    #expect(try rig.allocate(4.mebibytes) != shared)
    rig.commit()
    #expect(rig.allocator.stats().inFlight == 0)
    #expect(try rig.allocate(4.mebibytes) == shared)
    try rig.check()
  }

  @Test(arguments: Kind.allCases, [true, false])
  func onlyTheCallerKnowsOfABareAddress(kind: Kind, isKnown: Bool) throws {
    let rig = try Rig(model: kind.shape)
    if isKnown { rig.device.setUseCallback { _ in true } }
    let address = try rig.allocate(4.mebibytes)
    rig.encode { fillByAddress(with: $0, buffer: rig.buffer(address), range: 0..<4, value: 1) }
    try rig.allocator.free(address)
    rig.allocator.emptyCache()
    rig.commit()
    #expect(rig.gpu.violations == (isKnown ? [] : ["memory released under a kernel"]))
    rig.device.setUseCallback(nil)
  }

  @Test func aLeakedReferenceIsWaitedForOnceHoweverOftenItsBufferIsReused() throws {
    let rig = try Rig()
    rig.device.setUseCallback { _ in false }
    let address = try rig.allocate(20.mebibytes)
    let leak = Unmanaged<AnyObject>.passRetained(rig.buffer(address))
    let stalls = try (0..<3).map { _ in
      try rig.allocator.free(address)
      let hasStalled = rig.device.awaitReleases()
      #expect(try rig.allocate(20.mebibytes) == address)
      return hasStalled
    }
    #expect(stalls == [true, false, false])
    leak.release()
    try rig.allocator.free(address)
    #expect(!rig.device.isLeaked(address) && rig.allocator.stats().inFlight == 0)
  }

  @Test func noRequestWaitsForTheQueueOverALeakedBuffer() throws {
    let rig = try Rig()
    var waits = 0
    rig.device.setUseCallback { _ in false }
    rig.allocator.setWaitCallback { _ in
      waits += 1
      return .done
    }
    let address = try rig.allocate(20.mebibytes)
    let leak = Unmanaged<AnyObject>.passRetained(rig.buffer(address))
    try rig.allocator.free(address)
    for _ in 0..<3 { _ = try rig.allocate(2.mebibytes) }
    #expect(waits == 1)
    leak.release()
    try rig.check()
  }

  /// With no callback, the device has only the retain counts to wait on.
  @Test(arguments: Kind.allCases, [true, false])
  func aHundredQueuedOperationsStayUnderTheLimit(kind: Kind, hasCallback: Bool) throws {
    let rig = try Rig(
      model: {
        kind.shape(&$0)
        $0.latency = 2000
      }, settings: { $0.memoryLimit = 20.mebibytes })
    if hasCallback { rig.flushAsTorchDoes() }
    let results = try rig.allocate(400)
    for step in 0..<100 {
      let scratch = try rig.allocate(2.mebibytes + step * 64.kibibytes)
      rig.fill(scratch, with: UInt8(step))
      rig.copy(4, from: scratch, to: results, at: step * 4)
      if !hasCallback { rig.commit(andWait: false) }
      try rig.allocator.free(scratch)
    }
    rig.fill(try rig.allocate(4), with: 0)
    rig.commit()
    #expect(Array(try rig.bytes(results)) == (0..<400).map { UInt8($0 / 4) })
    let stats = rig.allocator.stats()
    #expect(stats.peakHeld <= 20.mebibytes && stats.peakSpilled == 0)
    #expect(stats.flushes > 0 || !hasCallback)
    try rig.check()
  }

  /// Each block is filled on the GPU, and copied out just before it is freed.
  @Test(arguments: Kind.allCases, [Policy.adaptive, .mps])
  func randomWorkNeverSeesAnotherBlocksBytes(kind: Kind, policy: Policy) throws {
    let rig = try Rig(
      model: kind.shape, settings: { ($0.policy, $0.hardLimit) = (policy, unlimited) })
    rig.flushAsTorchDoes()
    var state: UInt64 = 1
    let random = { (bound: Int) in
      state = state &* 6_364_136_223_846_793_005 &+ 1_442_695_040_888_963_407
      return Int(state >> 33) % bound
    }
    let results = try rig.allocate(4000)
    var (live, expected) = ([(address: Address, mark: UInt8)](), [UInt8]())
    for step in 0..<1000 {
      if live.count < 4 + random(24) {
        let size = 4 + random(1 << (6 + random(18)))
        live.append((try rig.allocate(size), UInt8(step % 251)))
        rig.fill(live.last!.address, with: live.last!.mark, count: size)
      } else {
        let block = live.remove(at: random(live.count))
        rig.copy(4, from: block.address, to: results, at: expected.count)
        expected += repeatElement(block.mark, count: 4)
        try rig.allocator.free(block.address)
      }
      if random(30) == 0 { rig.commit(andWait: false) }
      if random(100) == 0 { rig.allocator.emptyCache() }
      if step % 10 == 0 { try rig.check() }
    }
    rig.fill(live[0].address, with: 0)
    rig.commit()
    #expect(Array(try rig.bytes(results).prefix(expected.count)) == expected)
    try rig.check()
  }
}
