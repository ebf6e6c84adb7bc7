import Testing
import VirtualDevice

@testable import HeapCore

@Suite struct SupplyTests {
  @Test(arguments: Like.allCases)
  func itTakesNothingPastTheCeiling(like: Like) throws {
    let parts = Parts(like)
    #expect(try parts.grow(parts.request(12.mebibytes), within: 8.mebibytes) == nil)
    #expect(parts.ledger.counts.held == 0 && parts.store.used == 0)
    #expect(try parts.grow(parts.request(8.mebibytes), within: 8.mebibytes) != nil)
    #expect(parts.ledger.counts.held == parts.device.heldBytes)
  }

  @Test(arguments: [Like.host, .cuda])
  func itGivesBackTheHighestPagesAndNoMoreThanIsWanted(like: Like) throws {
    let parts = Parts(like)
    let blocks = try (0..<5).map { _ in try parts.take(2 * parts.page) }
    let heap = blocks[0].heap
    for index in [1, 3] { parts.free(blocks[index]) }
    parts.reclaim()
    parts.supply.giveBack(.resident, wanted: 2 * parts.page + 1, &parts.store, &parts.ledger)
    let gaps = heap.runs(held: false, in: 0..<10 * parts.page)
    #expect(gaps.map { $0.lowerBound / parts.page..<$0.upperBound / parts.page } == [3..<4, 6..<8])
  }

  @Test func aPageThatGoesBackToItsAliasIsNotMappedAgain() throws {
    let parts = Parts(.cuda)
    let device = try #require(parts.device as? VirtualCUDA)
    var mappings: [Int] = []
    for _ in 0..<3 {
      let (first, second) = (try parts.take(4 * parts.page), try parts.take(parts.page))
      parts.free(first)
      parts.free(try parts.take(5 * parts.page))
      parts.free(second)
      mappings.append(device.mappings)
    }
    #expect(mappings == [10, 10, 10] && parts.ledger.counts.peakHeld == 6 * parts.page)
  }

  @Test(arguments: Like.allCases, VirtualDevice.Call.allCases)
  func aRefusalLeavesTheBooksInOrder(like: Like, call: VirtualDevice.Call) throws {
    let parts = Parts(like)
    let first = try parts.take(8.mebibytes)
    try parts.take(4.mebibytes)
    parts.free(first)
    parts.device.shouldFail = { $0 == call }
    let used = (try? parts.take(16.mebibytes)) == nil ? 4 : 20
    #expect(parts.store.used == used.mebibytes && parts.problems == [])
    #expect(parts.ledger.counts.held == parts.device.heldBytes)
  }

  @Test func theVirtualDeviceNoticesBuffersThatOverlap() throws {
    let rig = try Rig(.metal)
    let block = try #require(rig.heap.store[rig.allocate(4.mebibytes)])
    let device = try #require(rig.device as? VirtualMetal)
    _ = try device.makeBuffer(block.heap.extent(block.end - 256..<block.end))
    #expect(failure(of: rig.heap.validate)?.message.contains("placed over another") == true)
  }
}
