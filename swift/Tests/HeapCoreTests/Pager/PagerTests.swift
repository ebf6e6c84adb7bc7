import Testing
import VirtualDevice

@testable import HeapCore

/// A program on a virtual GPU, whose tensors are known by their numbers.
private final class Job {
  let size: Int
  let rig: Rig
  private(set) var addresses: [Int: Address] = [:]
  private var sizes: [Int: Int] = [:]
  private(set) var isWatched = false
  private(set) var pager: Pager?
  private var running: [Address] = []
  private var count = 0

  init(weights: Int, room: Int, size: Int = 16.mebibytes, fixed: Set<Int> = []) throws {
    self.size = size
    rig = try Rig(.cuda, limit: room * size)
    var client = Pager.Client()
    client.setWatching = { [unowned self] in isWatched = $0 }
    client.seize = { [unowned self] in running.contains($0) ? .forNow : nil }
    client.moved = { [unowned self] from, to in
      addresses = addresses.mapValues { $0 == from ? to : $0 }
    }
    pager = Pager(rig.heap, client: client)
    pager?.setEnabled(true)
    for weight in 0..<weights { try run([], isFixed: fixed.contains(weight)) }
  }

  var totals: Pager.Totals { pager?.totals ?? Pager.Totals() }

  /// One operator of a millisecond. Returns its output.
  @discardableResult
  func run(
    _ inputs: [Int], passes: Int = 32, writes: Bool = false, isFixed: Bool = false,
    making size: Int? = nil
  ) throws -> Int {
    let size = size ?? self.size
    func uses() -> [Pager.Use] {
      inputs.compactMap {
        guard let address = addresses[$0], let size = sizes[$0] else { return nil }
        var use = Pager.Use(address: address, size: size, reached: passes * size)
        use.isWritten = writes
        return use
      }
    }
    var all = uses()
    pager?.begin(&all)
    running = uses().map { $0.address }
    let address = try rig.heap.allocate(UInt(size), stream: 0, pool: 0)
    (addresses[count], sizes[count]) = (address, size)
    (rig.device as? VirtualCUDA)?.link.work(nanoseconds: 1_000_000)
    var output = Pager.Use(address: address, size: size, reached: size)
    (output.isNew, output.isWritten, output.isFixed) = (true, true, isFixed)
    (all, running) = (uses() + [output], [])
    pager?.end(UInt32(inputs.count), &all)
    count += 1
    return count - 1
  }

  func step(_ order: [Int], passes: Int = 32, writes: Bool = false) throws {
    for weight in order {
      let output = try run([weight], passes: passes, writes: writes)
      try rig.heap.free(addresses.removeValue(forKey: output) ?? 0)
    }
  }

  /// Returns what the last of the steps moved, in tensors.
  @discardableResult
  func repeating(_ steps: Int, passes: Int = 32, writes: Bool = false, _ order: () -> [Int]) throws
    -> (fetched: Int, written: Int, reachedAway: Int, waited: Int)
  {
    var before = totals
    for _ in 0..<steps {
      before = totals
      try step(order(), passes: passes, writes: writes)
      rig.check()
      #expect(rig.stats.held - rig.stats.spilled <= rig.stats.limit)
    }
    return (
      (totals.fetched - before.fetched) / size, (totals.written - before.written) / size,
      (totals.reachedAway - before.reachedAway) / size,
      (totals.waitedNanoseconds - before.waitedNanoseconds) / 1_000_000
    )
  }
}

struct PagerTests {
  @Test func aModelThatNeverFittedStreamsOnlyItsExcessAndWritesNothing() throws {
    let job = try Job(weights: 100, room: 60)
    let step = try job.repeating(5) { Array(0..<100) }
    #expect(job.totals.period == 100)
    #expect((40...50).contains(step.fetched))
    #expect((step.written, step.reachedAway, step.waited) == (0, 0, 0))
  }

  @Test func whatIsWrittenGoesBack() throws {
    let step = try Job(weights: 100, room: 60).repeating(5, writes: true) { Array(0..<100) }
    #expect(step.written >= 40)
    #expect(step.reachedAway == 0)
  }

  @Test func aLargeBlockIsFetchedEvenToBeReadOnce() throws {
    let job = try Job(weights: 100, room: 60, size: 32.mebibytes)
    let step = try job.repeating(5, passes: 1) { Array(0..<100) }
    #expect((40...50).contains(step.fetched))
    #expect(step.reachedAway == 0)
  }

  @Test func aSmallBlockThatIsReadOnceIsReadWhereItLies() throws {
    let step = try Job(weights: 100, room: 60).repeating(5, passes: 1) { Array(0..<100) }
    #expect((step.fetched, step.written) == (0, 0))
    #expect((40...46).contains(step.reachedAway))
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
    try job.repeating(6) { order }
    let device = try #require(job.rig.device as? VirtualCUDA)
    let before = device.mappings
    #expect(try job.repeating(4) { order }.waited == 0)
    #expect(device.mappings == before)
  }

  @Test func whatIsStrandedInPartPagesIsNotTakenForRoom() throws {
    let job = try Job(weights: 0, room: 60)
    let pairs = try (0..<60).map { _ in
      try (0..<2).map { _ in try job.run([], isFixed: true, making: 2.mebibytes) }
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
    let near = try job.addresses.values.sorted().filter { try !job.rig.heap.describe($0).isSpilled }
    for index in stride(from: 0, to: 40, by: 2) { try job.rig.free(near[index]) }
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

  @Test func aFixedBlockKeepsItsAddress() throws {
    let job = try Job(weights: 100, room: 60, fixed: [0, 7, 99])
    let before = job.addresses
    try job.repeating(4) { Array(0..<100) }
    let moved = before.keys.filter { job.addresses[$0] != before[$0] }
    #expect(moved.count >= 40)
    #expect(Set(moved).isDisjoint(with: [0, 7, 99]))
  }

  @Test func inputsAreNearThoughEveryPredictionIsWrong() throws {
    var random = Seeded(state: 1)
    let job = try Job(weights: 100, room: 60)
    try job.repeating(6) { (0..<100).shuffled(using: &random) }
    #expect(job.totals.fetched > 0)
    #expect(job.totals.reachedAway == 0)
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
    #expect(job.totals.reachedAway >= 10 * job.size)
    #expect(job.rig.stats.held - job.rig.stats.spilled <= job.rig.stats.limit)
    job.rig.check()
  }

  @Test func aJobThatFitsIsWatchedOnlyWhileItGrows() throws {
    let job = try Job(weights: 20, room: 60)
    #expect(job.isWatched)
    try job.repeating(210) { Array(0..<20) }
    #expect(!job.isWatched)
    #expect((job.totals.fetched, job.totals.written) == (0, 0))
    for _ in 0..<10 { try job.run([]) }
    #expect(job.isWatched)
  }

  @Test func switchedOffItMovesNothing() throws {
    let job = try Job(weights: 100, room: 60)
    try job.repeating(3) { Array(0..<100) }
    job.pager?.setEnabled(false)
    let before = job.addresses
    try job.repeating(2) { Array(0..<100) }
    #expect(job.addresses == before)
    #expect(!job.isWatched)
  }
}
