import HeapCore
import Metal
import MetalDevice
import Testing

struct PlacementTests {
  @Test(arguments: Kind.allCases, [false, true])
  func buffersAreTrackedAndPlacedInHeapsWherePossible(kind: Kind, isPrivate: Bool) throws {
    let rig = try Rig(isPrivate: isPrivate, model: kind.shape)
    let (first, second) = (try rig.allocate(1000), try rig.allocate(3000))
    let storage: MTLResourceOptions = isPrivate ? .storageModePrivate : .storageModeShared
    #expect(rig.buffer(first).resourceOptions == [storage, .hazardTrackingModeTracked])
    #expect(rig.buffer(second).length >= 3000)
    #expect((rig.buffer(first).heap != nil) == kind.hasHeaps)
    #expect(rig.buffer(first).heap === rig.buffer(second).heap)
    #expect((try rig.allocator.describe(first).contents == nil) == isPrivate)
    try rig.check()
  }

  @Test(arguments: Kind.allCases)
  func aFreedBlockKeepsItsBufferObject(kind: Kind) throws {
    let rig = try Rig(model: kind.shape)
    let address = try rig.allocate(3.mebibytes)
    try rig.allocator.free(address)
    let before = rig.allocator.stats()
    #expect(try rig.allocate(3.mebibytes) == address)
    #expect(rig.allocator.stats().buffersMade == before.buffersMade)
    #expect(rig.allocator.stats().deviceCalls == before.deviceCalls)
  }

  @Test(arguments: Kind.allCases, [32 << 20, (32 << 20) - 12345])
  func theMaximumLengthIsItselfAllowed(kind: Kind, maximum: Int) throws {
    let rig = try Rig(model: {
      kind.shape(&$0)
      $0.maxBufferLength = maximum
    })
    for size in [maximum - 1, maximum] {
      let address = try rig.allocate(size)
      try rig.bytes(address)[size - 1] = 1
      try rig.allocator.free(address)
      rig.allocator.emptyCache()
    }
    #expect { try rig.allocate(maximum + 1) } throws: {
      ($0 as? AllocatorError)?.kind == .bufferTooLarge
    }
    try rig.check()
  }

  @Test(arguments: Kind.allCases, 1...4)
  func refusalsLeakNothing(kind: Kind, count: Int) throws {
    let rig = try Rig(model: kind.shape)
    try rig.allocator.free(try rig.allocate(100))
    rig.gpu.refuse(next: count)
    if let address = try? rig.allocate(5000) { try rig.allocator.free(address) }
    rig.gpu.refuse(next: 0)
    try rig.allocator.free(try rig.allocate(5000))
    rig.allocator.emptyCache()
    #expect(rig.gpu.currentAllocatedSize == 0)
    try rig.check()
  }

  @Test func everythingGoesWithTheAllocator() throws {
    var rig: Rig? = try Rig()
    let gpu = try #require(rig?.gpu)
    for size in [100, 5.mebibytes] { _ = try rig?.allocate(size) }
    #expect(gpu.currentAllocatedSize > 5.mebibytes)
    rig = nil
    #expect(gpu.currentAllocatedSize == 0)
    #expect(gpu.violations == [])
  }

  @Test(arguments: [false, true])
  func poisonReachesSharedAndPrivateBuffers(isPrivate: Bool) throws {
    let rig = try Rig(isPrivate: isPrivate, settings: { $0.poison = true })
    let address = try rig.allocate(1001)
    let copied = try autoreleasepool {
      let window = try #require(rig.gpu.makeBuffer(length: 1001, options: []))
      rig.copy(1001, from: address, to: Address(bitPattern: ObjectIdentifier(window)))
      rig.commit()
      return Array(UnsafeRawBufferPointer(start: window.contents(), count: 1001))
    }
    #expect(Set(copied) == [0xFF])
    try rig.check()
  }

  @Test func aMissingGPUIsNamed() {
    #expect { try MetalDevice(ordinal: 3, privateStorage: false) } throws: {
      ($0 as? DeviceError)?.cause == "Metal lists 1 GPUs, so there is no number 3"
    }
  }
}
