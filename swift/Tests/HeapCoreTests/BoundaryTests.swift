import Testing

@testable import HeapCore

@Suite struct BoundaryTests {
  @Test(arguments: Like.allCases, [Policy.adaptive, .mps])
  func theMaximumItselfIsAllowed(like: Like, policy: Policy) throws {
    for maximum in [1000, 100.mebibytes + 12345, 1.gibibytes + 1] {
      let rig = try Rig(like, traits: { $0.maxBufferLength = maximum }, { $0.policy = policy })
      for size in [maximum - 1, maximum] {
        #expect(try rig.heap.describe(rig.allocate(size)).requested == size)
      }
      let error = failure { try rig.allocate(maximum + 1) }
      #expect(error?.kind == .bufferTooLarge)
      #expect(error?.message.contains("\(maximum) bytes") == true)
    }
  }

  @Test(arguments: Like.allCases)
  func hugeSizesNeverOverflow(like: Like) throws {
    let rig = try Rig(like)
    for size in [UInt.max, UInt.max - 63, UInt(Int.max) + 1, UInt(Int.max)] {
      #expect(failure { try rig.heap.allocate(size) }?.kind == .bufferTooLarge)
    }
    #expect(try rig.allocate(0) == 0)
    try rig.free(0)
  }

  @Test(arguments: Like.allCases, [100, 4.mebibytes])
  func aBadFreeIsRefusedAndChangesNothing(like: Like, size: Int) throws {
    let rig = try Rig(like)
    let (kept, freed) = (try rig.allocate(size), try rig.allocate(size))
    try rig.free(freed)
    #expect(failure { try rig.heap.free(freed) }?.kind == .notLive)
    #expect(failure { try rig.heap.free(kept + 8) } != nil)
    #expect(failure { try rig.heap.complete(kept) }?.kind == .notLive)
    for foreign in [1, Address.max] {
      #expect(failure { try rig.heap.free(foreign) }?.kind == .foreignAddress)
    }
    #expect(rig.stats.live == size)
    rig.check()
  }
}
