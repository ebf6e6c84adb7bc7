import Testing

@testable import HeapCore

@Suite struct ExceedingTests {
  @Test(arguments: Like.queued)
  func flushesStopInTheModeAndResumeAfterIt(like: Like) throws {
    let rig = try Rig(like, limit: 256.mebibytes)
    try rig.putInFlight(8.mebibytes)
    let live = try (0..<5).map { _ in try rig.allocate(64.mebibytes) }
    #expect(rig.stats.exceedingSystemRAM && rig.stats.spilled >= 64.mebibytes)

    let flushes = rig.stats.flushes
    #expect(flushes > 0)
    for _ in 0..<6 { try rig.putInFlight(8.mebibytes) }
    #expect(rig.stats.flushes == flushes)

    for block in live { try rig.free(block) }
    #expect(!rig.stats.exceedingSystemRAM)
    for _ in 0..<40 { try rig.putInFlight(8.mebibytes) }
    #expect(rig.stats.flushes > flushes && !rig.stats.exceedingSystemRAM)
  }

  @Test(arguments: Like.queued)
  func whatIsInFlightStaysBoundedInTheMode(like: Like) throws {
    let rig = try Rig(like, limit: 64.mebibytes)
    for _ in 0..<2 { try rig.allocate(64.mebibytes) }
    for _ in 0..<100 { try rig.putInFlight(4.mebibytes) }
    #expect(rig.stats.peakHeld <= (128 + 32).mebibytes)
    #expect((10...25).contains(rig.stats.flushes))
  }

  @Test(arguments: Like.allCases)
  func theModeEndsOnlyWellBelowTheLimit(like: Like) throws {
    let rig = try Rig(like, limit: 64.mebibytes)
    var live = try (0..<9).map { _ in try rig.allocate(8.mebibytes) }
    for _ in 0..<2 { try rig.free(live.removeLast()) }
    #expect(rig.stats.exceedingSystemRAM)
    try rig.free(live.removeLast())
    #expect(!rig.stats.exceedingSystemRAM)
  }

  @Test(arguments: Like.allCases)
  func residentMemoryIsPreferredAsSoonAsThereIsRoom(like: Like) throws {
    let rig = try Rig(like, limit: 64.mebibytes)
    let live = try (0..<12).map { _ in try rig.allocate(8.mebibytes) }
    let spilled = try live.filter { try rig.heap.describe($0).isSpilled }
    try rig.free(try #require(spilled.last))
    try rig.free(live[0])
    #expect(try !rig.heap.describe(rig.allocate(8.mebibytes)).isSpilled)
  }

  @Test(arguments: Like.allCases)
  func withTheModeOffTheErrorIsItemised(like: Like) throws {
    let rig = try Rig(like, limit: 64.mebibytes) { $0.permitExceedingSystemRAM = false }
    try rig.allocate(48.mebibytes)
    let error = try #require(failure { try rig.allocate(32.mebibytes) })
    #expect(error.kind == .outOfMemory)
    for item in [
      "out of memory", "could not find 32 MiB", "Tensors fill 48 MiB",
      "the 64 MiB that memory_limit allows", "paging is off", "Raise memory_limit",
    ] {
      #expect(error.message.contains(item))
    }
    try rig.allocate(16.mebibytes)
    #expect(!rig.stats.exceedingSystemRAM)
  }

  @Test func memoryThatCannotPageIsAnError() throws {
    let rig = try Rig(.metal, limit: 8.mebibytes)
    rig.device.spillRoom = nil
    #expect(failure { try rig.allocate(16.mebibytes) }?.message.contains("cannot page") == true)
    #expect(!rig.stats.exceedingSystemRAM)
  }

  @Test(arguments: Like.allCases)
  func theHardLimitAndTheSpillLimitBoundPaging(like: Like) throws {
    let capped = try Rig(like, limit: 8.mebibytes) { $0.hardLimit = 24.mebibytes }
    let bounded = try Rig(like, limit: 8.mebibytes) { $0.spillLimit = 16.mebibytes }
    for (rig, cause) in [(capped, "hard limit"), (bounded, "spill limit")] {
      for _ in 0..<3 { try rig.allocate(8.mebibytes) }
      #expect(failure { try rig.allocate(2.mebibytes) }?.message.contains(cause) == true)
    }
  }
}
