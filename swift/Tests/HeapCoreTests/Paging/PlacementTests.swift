import Testing
import VirtualDevice

@testable import HeapCore
@testable import Paging

/// A training step: each layer keeps a small weight and a large activation for the way back, and
/// uses a temporary as large as the activation.
private struct Training {
  enum Kind { case weight, activation, temporary }

  let rig: Rig

  var isPlacing: Bool { (rig.heap.reclaimer as? Pager)?.state.planner.placement != nil }

  init(_ like: Like = .cuda, limit: Int) throws {
    rig = try Rig(like, limit: limit)
    try rig.allocate(256.mebibytes)
  }

  /// 16 activations and one temporary of `size`, 64 MiB of weights, and the 256 MiB that stay.
  @discardableResult
  func step(size: Int = 64.mebibytes) throws -> [Kind: Int] {
    var spilled: [Kind: Int] = [:]
    func make(_ kind: Kind, _ size: Int) throws -> Address {
      let address = try rig.allocate(size)
      if try rig.heap.describe(address).isSpilled { spilled[kind, default: 0] += size }
      return address
    }
    var saved: [Address] = []
    for _ in 0..<16 {
      saved.append(try make(.weight, 4.mebibytes))
      saved.append(try make(.activation, size))
      try rig.free(make(.temporary, size))
    }
    for address in saved.reversed() { try rig.free(address) }
    return spilled
  }

  func learn() throws { for _ in 0..<3 { try step() } }
}

@Suite struct PlacementTests {
  private let limit = 1040.mebibytes

  @Test func onlyLargeLastingBlocksSpillAndNoMoreThanNeeded() throws {
    let training = try Training(limit: limit)
    #expect(try training.step()[.temporary] != nil)
    try training.learn()
    for _ in 0..<20 { #expect(try training.step() == [.activation: 6 * 64.mebibytes]) }
  }

  @Test func inputsOfElementwiseKernelsSpillBeforeOperandsOfProducts() throws {
    let rig = try Rig(.cuda, limit: limit)
    var spilledPositions = Set<Int>()
    for _ in 0..<4 {
      let sizes = (0..<10).flatMap { _ in [64.mebibytes, 64.mebibytes, 4.mebibytes] }
      let saved = try sizes.map { try rig.allocate($0) }
      let spilled = try saved.indices.filter { try rig.heap.describe(saved[$0]).isSpilled }
      spilledPositions = Set(spilled.map { $0 % 3 })
      try saved.reversed().forEach(rig.free)
    }
    #expect(spilledPositions == [0])
  }

  @Test func hostPagesAreKeptBetweenSteps() throws {
    let training = try Training(limit: limit)
    try training.learn()
    let before = training.rig.stats
    for _ in 0..<5 { try training.step() }
    #expect(training.rig.stats.spilled == before.spilled)
    #expect(training.rig.stats.purges == before.purges)
  }

  @Test func thePlanFollowsTheShapes() throws {
    let training = try Training(limit: limit)
    try training.learn()
    #expect(try training.step(size: 40.mebibytes).isEmpty)
    #expect(try Array(training.step(size: 80.mebibytes).keys) == [.activation])
  }

  @Test func nothingSpillsOnceThereIsRoom() throws {
    let training = try Training(limit: limit)
    try training.learn()
    try training.rig.change { $0.memoryLimit = 2.gibibytes }
    #expect(try training.step().isEmpty)
  }

  @Test func turningPagingOffOverridesThePlan() throws {
    let training = try Training(limit: limit)
    try training.learn()
    try training.rig.change { $0.permitExceedingSystemRAM = false }
    #expect(failure { try training.step() }?.kind == .outOfMemory)
  }

  @Test func watchingEndsWhenTheProgramStaysWithinTheLimit() throws {
    let training = try Training(limit: limit)
    try training.learn()
    #expect(training.isPlacing && training.rig.heap.watchlist.watchesAll)
    for _ in 0..<150 { try training.rig.cache(512.mebibytes) }
    #expect(!training.isPlacing && !training.rig.heap.watchlist.watchesAll)
  }

  @Test func blocksThatCannotMoveArePlacedBesideThoseThatDo() throws {
    let job = try Job(weights: 20, room: 60)
    var spilled: (saved: Int, temporaries: Int) = (0, 0)
    for _ in 0..<6 {
      spilled = (0, 0)
      var saved: [Address] = []
      for weight in 0..<20 {
        let kept = try job.run([weight], isPinned: true, making: 4 * job.size)
        saved.append(try #require(job.addresses[kept]))
        spilled.saved += try job.rig.heap.describe(saved[weight]).isSpilled ? 1 : 0
        let temporary = try job.rig.allocate(job.size)
        spilled.temporaries += try job.rig.heap.describe(temporary).isSpilled ? 1 : 0
        try job.rig.free(temporary)
      }
      try saved.reversed().forEach(job.rig.free)
    }
    #expect(job.totals.fetched > 0 && (5...8).contains(spilled.saved) && spilled.temporaries == 0)
  }

  @Test func theHostLeavesTheChoiceToItsKernel() throws {
    let training = try Training(.host, limit: limit)
    try training.learn()
    #expect(!training.isPlacing && !training.rig.heap.watchlist.watchesAll)
  }
}
