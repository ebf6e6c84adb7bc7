import Testing
import VirtualDevice

@testable import HeapCore
@testable import Paging

/// Has a price of its own, and borrows the means.
private final class ThirdMover: Mover {
  var copies: CopyMover?
  private(set) var evictions = 0
  let method = Method(price: Method.Price(leaving: 0, returning: 1.5), keepsAddress: false)

  func start(_ direction: Direction, _ block: Residency.Entry, canWait: Bool, _ client: Client)
    -> Outcome
  {
    if direction == .eviction { evictions += 1 }
    return copies?.start(direction, block, canWait: canWait, client) ?? .refused(.forNow)
  }

  func finish(_ fence: Fence, of block: Residency.Entry, _ client: Client) -> Outcome {
    copies?.finish(fence, of: block, client) ?? .refused(.forNow)
  }

  func discardCopy(of block: Residency.Entry) { copies?.discardCopy(of: block) }
}

struct PagerTests {
  @Test func aModelThatNeverFittedStreamsOnlyItsExcessAndWritesNothing() throws {
    let job = try Job(weights: 100, room: 60)
    let step = try job.repeating(5) { Array(0..<100) }
    #expect(job.totals.period == 100)
    #expect((40...50).contains(step.fetched))
    #expect((step.written, step.reachedOffloaded, step.waited) == (0, 0, 0))
  }

  @Test func whatIsWrittenGoesBack() throws {
    let step = try Job(weights: 100, room: 60).repeating(5, writes: true) { Array(0..<100) }
    #expect(step.written >= 40)
    #expect(step.reachedOffloaded == 0)
  }

  @Test func aLargeBlockIsFetchedEvenToBeReadOnce() throws {
    let job = try Job(weights: 100, room: 60, size: 32.mebibytes)
    let step = try job.repeating(5, passes: 1) { Array(0..<100) }
    #expect((40...50).contains(step.fetched))
    #expect(step.reachedOffloaded == 0)
  }

  @Test func aSmallBlockThatIsReadOnceIsReadWhereItLies() throws {
    let step = try Job(weights: 100, room: 60).repeating(5, passes: 1) { Array(0..<100) }
    #expect((step.fetched, step.written) == (0, 0))
    #expect((40...46).contains(step.reachedOffloaded))
  }

  @Test func largeBlocksLeaveRatherThanManySmallOnes() throws {
    let job = try Job(weights: 100, room: 80)
    let small = try (0..<100).map { _ in try job.run([], making: 2.mebibytes) }
    let order = zip(0..<100, small).flatMap { [$0, $1] }
    try job.repeating(5) { order }
    let before = job.addresses
    #expect(try job.repeating(1) { order }.fetched >= 32)
    #expect(small.allSatisfy { job.addresses[$0] == before[$0] })
  }

  @Test func fetchesOfManySizesSettleIntoPlacesThatNeedNoMapping() throws {
    var random = Seeded(state: 1)
    let job = try Job(weights: 0, room: 12, size: 120.mebibytes)
    let sizes = (0..<120).map { _ in [18, 18, 28, 56].randomElement(using: &random) ?? 0 }
    let order = try sizes.map { try job.run([], making: $0.mebibytes) }
    // Until the margin has settled too, as each change of plan gives other blocks the host's places.
    try job.repeating(14) { order }
    let device = try #require(job.rig.device as? VirtualCUDA)
    let before = device.mappings
    #expect(try job.repeating(4) { order }.waited == 0)
    #expect(device.mappings == before)
  }

  @Test func whatIsStrandedInPartPagesIsNotTakenForRoom() throws {
    let job = try Job(weights: 0, room: 60)
    let pairs = try (0..<60).map { _ in
      try (0..<2).map { _ in try job.run([], isPinned: true, making: 2.mebibytes) }
    }
    let weights = try (0..<100).map { _ in try job.run([]) }
    for pair in pairs { try job.rig.free(job.addresses[pair[0]] ?? 0) }
    try job.repeating(4) { weights }
    for _ in 0..<8 { #expect(try job.repeating(1) { weights }.waited == 0) }
  }

  @Test func aSteadyStepSeldomAsksWhatMemoryIsFree() throws {
    let job = try Job(weights: 100, room: 60)
    let small = try (0..<50).map { _ in try job.run([], making: 6.mebibytes) }
    let order = zip(0..<50, small).flatMap { [2 * $0, $1, 2 * $0 + 1] }
    try job.repeating(6, writes: true) { order }
    let before = job.rig.device.capacityQuestions
    #expect(try job.repeating(1, writes: true) { order }.written >= 40)
    #expect(job.rig.device.capacityQuestions - before < 10)
  }

  @Test func aRequestThatOnlyRearrangesPagesDoesNotAskWhatIsFree() throws {
    let job = try Job(weights: 100, room: 60)
    try job.repeating(4) { Array(0..<100) }
    let resident = try job.addresses.values.sorted().filter {
      try !job.rig.heap.describe($0).isSpilled
    }
    // Or they would be copied aside.
    var uses = resident.map { Use(address: $0, size: job.size, reached: 0) }
    for index in uses.indices { uses[index].pinReason = "kept" }
    job.pager?.begin(&uses)
    for index in stride(from: 0, to: 40, by: 2) { try job.rig.free(resident[index]) }
    let device = try #require(job.rig.device as? VirtualCUDA)
    let before = (questions: device.capacityQuestions, mappings: device.mappings)
    _ = try job.rig.heap.allocate(UInt(12 * job.size))
    #expect(device.mappings > before.mappings)
    #expect(device.capacityQuestions == before.questions)
  }

  @Test func aJobStopsPagingWhenOthersGiveMemoryBack() throws {
    let job = try Job(weights: 0, room: 200)
    job.rig.device.residentCapacity = 60 * job.size
    for _ in 0..<100 { try job.run([]) }
    #expect(try job.repeating(5) { Array(0..<100) }.fetched >= 40)
    job.rig.device.residentCapacity = nil
    // Reading the statistics would refresh the limit.
    for _ in 0..<4 { try job.step(Array(0..<100)) }
    #expect(try job.repeating(1) { Array(0..<100) }.fetched == 0)
  }

  @Test func aPinnedBlockKeepsItsAddress() throws {
    let job = try Job(weights: 100, room: 60, pinned: [0, 7, 99])
    let before = job.addresses
    try job.repeating(4) { Array(0..<100) }
    let moved = before.keys.filter { job.addresses[$0] != before[$0] }
    #expect(moved.count >= 40)
    #expect(Set(moved).isDisjoint(with: [0, 7, 99]))
    #expect(job.totals.pinned == ["kept": 3 * job.size])
  }

  @Test func inputsAreResidentThoughEveryPredictionIsWrong() throws {
    var random = Seeded(state: 1)
    let job = try Job(weights: 100, room: 60)
    try job.repeating(6) { (0..<100).shuffled(using: &random) }
    #expect(job.totals.fetched > 0)
    #expect(job.totals.reachedOffloaded == 0)
  }

  @Test func aNewStepGetsANewPlan() throws {
    let job = try Job(weights: 100, room: 60)
    try job.repeating(4) { Array(0..<100) }
    #expect(try job.repeating(4) { (50..<90).reversed() }.fetched == 0)
    #expect(try job.repeating(3) { Array(0..<100) }.waited == 0)
  }

  @Test func inputsThatExceedTheLimitAreReadInPlace() throws {
    let job = try Job(weights: 30, room: 20)
    try job.run(Array(0..<30))
    #expect(job.totals.reachedOffloaded >= 10 * job.size)
    #expect(job.rig.stats.held - job.rig.stats.spilled <= job.rig.stats.limit)
    job.rig.check()
  }

  @Test func aJobThatFitsIsObservedOnlyWhileItGrows() throws {
    let job = try Job(weights: 20, room: 60)
    #expect(job.isObserved)
    try job.repeating(210) { Array(0..<20) }
    #expect(!job.isObserved)
    #expect((job.totals.fetched, job.totals.written) == (0, 0))
    for _ in 0..<10 { try job.run([]) }
    #expect(job.isObserved)
  }

  @Test func manySmallOperatorsDoNotEndPaging() throws {
    let job = try Job(weights: 100, room: 60)
    job.pager?.countOperators(3 * Paging.Tuning.quietOperators)
    #expect(job.isObserved)
    #expect(try job.repeating(4) { Array(0..<100) }.reachedOffloaded == 0)
  }

  @Test func aBlockThatIsPinnedLaterIsFetchedFirst() throws {
    let job = try Job(weights: 100, room: 60)
    var use = Use(address: try #require(job.addresses[0]), size: job.size, reached: job.size)
    #expect(try job.rig.heap.describe(use.address).isSpilled)
    use.pinReason = "kept"
    var uses = [use]
    job.pager?.begin(&uses)
    let address = try #require(job.addresses[0])
    #expect(try !job.rig.heap.describe(address).isSpilled)
    try job.repeating(3) { Array(1..<100) }
    #expect(job.addresses[0] == address)
  }

  @Test func nothingMovesOnAStreamThatIsBeingCaptured() throws {
    let job = try Job(weights: 100, room: 60)
    try job.repeating(3) { Array(0..<100) }
    let before = job.addresses
    (job.rig.device as? VirtualCUDA)?.capturedStreams = [0]
    try job.step(Array(0..<100))
    #expect(job.addresses == before)
    job.rig.check()
  }

  /// It is dearer than a copy for a block that is only read, and cheaper for one that is written.
  @Test(arguments: [false, true]) func aThirdMethodIsChosenByItsPriceAlone(writes: Bool) throws {
    let third = ThirdMover()
    let job = try Job(weights: 100, room: 60, others: [third])
    third.copies = CopyMover(allocator: job.rig.heap)
    try job.repeating(4, writes: writes) { Array(0..<100) }
    let before = third.evictions
    #expect(try job.repeating(1, writes: writes) { Array(0..<100) }.fetched >= 40)
    #expect(writes ? third.evictions - before >= 40 : third.evictions == before)
  }

  @Test func switchedOffItMovesNothing() throws {
    let job = try Job(weights: 100, room: 60)
    try job.repeating(3) { Array(0..<100) }
    job.pager?.connect(nil)
    let before = job.addresses
    try job.repeating(2) { Array(0..<100) }
    #expect(job.addresses == before)
    #expect(!job.isObserved)
  }
}
