import Testing
import VirtualDevice

@testable import HeapCore

/// How the adaptive policy keeps whole heaps tight.
struct WholeHeapTests {
  /// Allocates `count` blocks and frees them in reverse, as a training step does.
  func step(_ rig: Rig, size: Int, count: Int) throws {
    let blocks = try (0..<count).map { _ in try rig.heap.allocate(UInt(size)) }
    try blocks.reversed().forEach(rig.heap.free)
    rig.check()
  }

  @Test func aRunOfEqualBlocksLeavesNoTails() throws {
    let rig = try Rig(.metal)
    try step(rig, size: 7.mebibytes, count: 400)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 48 * 49)
    #expect(rig.stats.heapsMade < 200)
  }

  @Test func smallEmptyHeapsMergeWithoutHoldingMore() throws {
    let rig = try Rig(.metal)
    try step(rig, size: 10.mebibytes, count: 200)
    let before = rig.stats
    try step(rig, size: 6.mebibytes, count: 320)
    #expect(rig.stats.peakHeld == before.peakHeld)
    #expect(rig.stats.heapsMade - rig.stats.heapsReleased < before.heapsMade / 2)
  }

  @Test func aRefusedMergeStillServesTheRequest() throws {
    let rig = try Rig(.metal)
    try step(rig, size: 10.mebibytes, count: 200)
    var refusals = 0
    rig.device.shouldFail = { call in
      if call == .makeHeap { refusals += 1 }
      return call == .makeHeap && refusals == 1
    }
    try rig.allocate(9.mebibytes)
    #expect(refusals > 0 && rig.stats.heapsReleased > 0)
  }

  @Test func aRepeatedStepSettles() throws {
    let rig = try Rig(.metal)
    var calls: [Int] = []
    for _ in 0..<8 {
      try step(rig, size: 10.mebibytes, count: 200)
      try step(rig, size: 33.mebibytes, count: 50)
      calls.append(rig.stats.deviceCalls)
    }
    #expect(calls[3] == calls[7])
  }

  @Test func aGrowingTensorDoesNotNeedAHeapForEachSize() throws {
    let rig = try Rig(.metal)
    var cache = try rig.allocate(64.mebibytes)
    for token in 1...200 {
      let longer = try rig.allocate(64.mebibytes + token * 64.kibibytes)
      try rig.free(cache)
      cache = longer
    }
    #expect(rig.stats.heapsMade < 20)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 20 * 21)
  }

  @Test func aSurvivorDoesNotPinAGiantsHeap() throws {
    let rig = try Rig(.metal)
    try rig.cache(400.mebibytes)
    try rig.allocate(40.mebibytes)
    try rig.allocate(400.mebibytes)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 20 * 21)
  }

  @Test func norDoesABlockOfHalfItsPrecision() throws {
    let rig = try Rig(.metal)
    try rig.cache(400.mebibytes)
    try rig.allocate(210.mebibytes)
    try rig.allocate(420.mebibytes)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 20 * 21)
  }

  @Test func aGapBesideAGiantServesBeforeThePeakRises() throws {
    let rig = try Rig(.metal)
    try rig.cache(400.mebibytes)
    try rig.allocate(300.mebibytes)
    try rig.allocate(40.mebibytes)
    #expect(rig.stats.peakHeld == 400.mebibytes)
  }

  @Test(arguments: [true, false])
  func aBlockPinsAGiantsHeapRatherThanFail(isRefused: Bool) throws {
    let rig = try Rig(.metal, limit: isRefused ? nil : 400.mebibytes) {
      $0.permitExceedingSystemRAM = false
    }
    // A fixed step has slack, so the budget would allow the new heap.
    for _ in 0..<3 { try rig.cache(400.mebibytes) }
    try rig.allocate(300.mebibytes)
    rig.device.shouldFail = { isRefused && $0 == .makeHeap }
    try rig.allocate(20.mebibytes)
    #expect(rig.stats.held == 400.mebibytes)
  }

  @Test func theExcessOfAPlainBufferExcusesNoCache() throws {
    let rig = try Rig(.metal, traits: { $0.oneBlockPerHeap = true }, { _ in })
    try rig.cache(400.mebibytes)
    for block in try [210, 400].map({ try rig.allocate($0.mebibytes) }) { try rig.free(block) }
    for size in [100, 150] { try rig.allocate(size.mebibytes) }
    #expect(rig.stats.held <= rig.stats.peakLive)
  }

  @Test func anEmptyHeapStaysWhileThePeakHasRoomForIt() throws {
    let rig = try Rig(.metal)
    try rig.cache(1000.mebibytes)
    try rig.cache(400.mebibytes)
    let made = rig.stats.heapsMade
    try rig.allocate(40.mebibytes)
    try rig.allocate(400.mebibytes)
    #expect(rig.stats.heapsMade == made + 1)
  }

  @Test func aLargeBlockTakesAParkedGapBeforeALargerFreeOne() throws {
    let rig = try Rig(.metal)
    let (small, large) = (try rig.allocate(40.mebibytes), try rig.allocate(100.mebibytes))
    try rig.free(large)
    try rig.free(try rig.allocate(70.mebibytes))
    try rig.free(small)
    try rig.allocate(30.mebibytes)
    try rig.allocate(100.mebibytes)
    #expect(rig.stats.peakHeld == 140.mebibytes)
  }
}
