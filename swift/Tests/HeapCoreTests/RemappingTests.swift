import Testing

@testable import HeapCore

/// A program whose pages would never stop moving.
struct RemappingTests {
  private let page = DeviceTraits.cudaPageSize

  /// Regrows tensors by a token at a time. Returns the share of the bytes that needed a page.
  @discardableResult
  private func generate(on rig: Rig, tensors count: Int = 8) throws -> Double {
    let before = rig.stats
    var tensors = try (0..<count).map { _ in try rig.allocate(512.kibibytes) }
    for length in 2...200 {
      for index in tensors.indices {
        let longer = try rig.heap.allocate(UInt(length * 512.kibibytes))
        try rig.heap.free(tensors[index])
        tensors[index] = longer
      }
    }
    for tensor in tensors { try rig.free(tensor) }
    let committed = rig.stats.committed - before.committed
    return Double(committed) / Double(rig.stats.allocatedBytes - before.allocatedBytes)
  }

  @Test func aGPUDoesNotRemapForEver() throws {
    let rig = try Rig(.cuda)
    #expect(try generate(on: rig) < 0.1)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 5 * 7)
  }

  @Test func aGiantGetsAddressesToGrowIntoAndNoMoreMemory() throws {
    let rig = try Rig(.cuda)
    #expect(try generate(on: rig, tensors: 1) < 0.1)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive + 2 * page)
  }

  @Test func pagesUnderHeadroomStillServeOthers() throws {
    let rig = try Rig(.cuda)
    try generate(on: rig, tensors: 1)
    let held = rig.stats.held
    try rig.change { ($0.memoryLimit, $0.permitExceedingSystemRAM) = (held + page, false) }
    try rig.cache(32 * page)
    let giant = try rig.allocate(17 * page)
    #expect(rig.heap.store[giant]?.after?.state == .headroom)
    try rig.allocate(held - 19 * page)
    #expect(rig.stats.held <= held + page)
    rig.heap.emptyCache()
    #expect(rig.stats.held == rig.stats.live)
  }

  @Test func wholeHeapsGetNoHeadroom() throws {
    let rig = try Rig(.cuda)
    try generate(on: rig, tensors: 1)
    try rig.allocate(rig.stats.held)  // Leaves nothing to purge.
    try rig.change { $0.policy = .mps }
    try rig.cache(600.mebibytes)
    let held = rig.stats.held
    try rig.cache(600.mebibytes)
    #expect(rig.stats.held == held)
  }

  @Test func theHostStaysLeanAsItsMovesAreCheap() throws {
    let rig = try Rig(.host)
    try generate(on: rig)
    #expect(rig.stats.peakHeld <= rig.stats.peakLive / 100 * 103)
  }

  @Test func theLimitComesFirst() throws {
    let rig = try Rig(.cuda, limit: 230 * page) { $0.permitExceedingSystemRAM = false }
    try generate(on: rig)
    #expect(rig.stats.peakHeld <= 230 * page)
  }

  @Test func aPurgeTakesTheSlackAway() throws {
    let rig = try Rig(.cuda)
    try generate(on: rig)
    rig.heap.emptyCache()
    let first = try rig.allocate(64.mebibytes)
    try rig.allocate(64.mebibytes)
    try rig.free(first)
    try rig.allocate(96.mebibytes)
    #expect(rig.stats.held == 160.mebibytes)
  }
}
