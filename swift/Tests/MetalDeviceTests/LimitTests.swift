import HeapCore
import Metal
import Testing

struct LimitTests {
  @Test func theLimitIsTheWorkingSetLessOthersMetalMemory() throws {
    let rig = try Rig()
    _ = try rig.allocate(8.mebibytes)
    #expect(rig.allocator.stats().limit == 48.mebibytes)
    let others = autoreleasepool { rig.gpu.makeBuffer(length: 10.mebibytes, options: []) }
    withExtendedLifetime(others) { #expect(rig.allocator.stats().limit == 38.mebibytes) }
  }

  @Test(arguments: Kind.allCases)
  func sharedBuffersPagePastRAM(kind: Kind) throws {
    let rig = try Rig(model: kind.shape)
    let blocks = try (0..<20).map { _ in try rig.allocate(4.mebibytes) }
    for (mark, block) in blocks.enumerated() {
      rig.fill(block, with: UInt8(mark), count: 4 << 20)
      rig.commit()
    }
    for (mark, block) in blocks.enumerated() {
      let bytes = try rig.bytes(block)
      #expect(stride(from: 0, to: bytes.count, by: 4095).allSatisfy { bytes[$0] == mark })
    }
    let stats = rig.allocator.stats()
    #expect(stats.exceedingSystemRAM && stats.spilled == 32.mebibytes)
    try rig.check()
  }

  /// The working set is 48 MiB, so the cap is 81.6.
  @Test(arguments: [(0, nil, 20), (16, nil, 16), (0, 64.mebibytes, 28), (0, 8.mebibytes, 14)])
  func pagingEndsAtTorchsCapOrAtTheSpillLimit(others: Int, spillLimit: Int?, blocks: Int) throws {
    let rig = try Rig(settings: { $0.spillLimit = spillLimit })
    let other = autoreleasepool {
      others == 0 ? nil : rig.gpu.makeBuffer(length: others.mebibytes, options: [])
    }
    for _ in 0..<blocks { _ = try rig.allocate(4.mebibytes) }
    #expect { try rig.allocate(4.mebibytes) } throws: {
      ($0 as? AllocatorError)?.message.contains("spill_limit") == true
    }
    withExtendedLifetime(other) {}
  }

  @Test func swapHasAnEndWhateverTheDiskHolds() throws {
    let rig = try Rig(ramBudget: 56.mebibytes)
    #expect(try rig.device.spillCapacity(spilled: 100.gibibytes) == 100.gibibytes + 8.mebibytes)
  }

  @Test(arguments: [nil, 40.mebibytes])
  func onlyALimitThatWasSetHasARequestCommit(limit: Int?) throws {
    let rig = try Rig(settings: { $0.memoryLimit = limit })
    rig.flushAsTorchDoes()
    rig.allocator.setWaitCallback { _ in .declined }
    let busy = try rig.allocate(24.mebibytes)
    rig.fill(busy, with: 1)
    try rig.allocator.free(busy)
    _ = try rig.allocate(28.mebibytes)
    #expect(rig.allocator.stats().flushes == (limit == nil ? 0 : 1))
    rig.commit()
    try rig.check()
  }

  @Test func aHeapIsEmptiedBeforeItIsReleased() throws {
    let rig = try Rig()
    let lingering = rig.gpu.lingering
    try rig.allocator.free(rig.allocate(8.mebibytes))
    rig.allocator.emptyCache()
    #expect(rig.gpu.currentAllocatedSize == 0 && rig.gpu.lingering == lingering)
    try rig.check()
  }

  @Test func privateBuffersRefuseToPage() throws {
    let rig = try Rig(isPrivate: true)
    for _ in 0..<11 { _ = try rig.allocate(4.mebibytes) }
    #expect { try rig.allocate(8.mebibytes) } throws: {
      guard let error = $0 as? AllocatorError else { return false }
      return error.kind == .outOfMemory && error.message.contains("private storage cannot page")
    }
    _ = try rig.allocate(4.mebibytes)
    try rig.check()
  }

  @Test func aPressureWarningPurgesTheCacheButNotWhatIsInFlight() throws {
    let rig = try Rig()
    let (idle, busy) = (try rig.allocate(8.mebibytes), try rig.allocate(4.mebibytes))
    rig.fill(busy, with: 1)
    for block in [idle, busy] { try rig.allocator.free(block) }
    simulateMemoryPressure(.normal)
    rig.allocator.tend(atMillisecond: 0)
    #expect(rig.gpu.currentAllocatedSize == 12.mebibytes)
    simulateMemoryPressure(.warning)
    rig.allocator.tend(atMillisecond: 1)
    #expect(rig.gpu.currentAllocatedSize == 4.mebibytes)
    rig.commit()
    try rig.check()
  }
}
