import Testing

@testable import HeapCore
@testable import Paging

/// A program on a virtual host. A tensor's contents are one number, which mixes its inputs'.
private final class Trainer {
  final class Storage {
    var address: Address?
    var contents: UInt64?
    var value: ValueID?
    /// The program's reference, and the recomputer's.
    var references = 1
  }

  struct Recipe {
    var inputs: [ValueID]
    var salt: UInt64
  }

  static let size = 2.mebibytes

  let rig: Rig
  let recomputer: Recomputer
  private(set) var isRecording = false
  private(set) var replayedSalts: [UInt64] = []
  private var storages: [ValueID: Storage] = [:]
  private var recipes: [RecipeID: Recipe] = [:]
  private var released: [Storage] = []

  init(room: Int, paging: Bool = true) throws {
    rig = try Rig(.host, limit: room * Self.size) { $0.permitExceedingSystemRAM = paging }
    let pager = rig.heap.reclaimer as? Pager ?? Pager.attach(to: rig.heap, recomputes: true)
    recomputer = try #require(pager).recomputer
    var client = RecomputeClient()
    client.start = { [unowned self] in isRecording = true }
    client.takeTurn = { [unowned self] in
      $0()
      endTurn()
    }
    client.hold = { [unowned self] in
      storages[$0]?.references += 1
      return storages[$0] != nil
    }
    client.release = { [unowned self] in released += storages[$0].map { [$0] } ?? [] }
    client.drop = { [unowned self] in
      if let address = storages[$0]?.address.take() { try? rig.heap.free(address) }
      storages[$0]?.contents = nil
    }
    client.forgetValue = { [unowned self] in storages.removeValue(forKey: $0)?.value = nil }
    client.forgetRecipe = { [unowned self] in recipes[$0] = nil }
    recomputer.connect(client)
  }

  var isEmpty: Bool { storages.isEmpty && recipes.isEmpty && rig.heap.peekStats().live == 0 }

  static func mix(_ inputs: [UInt64], _ salt: UInt64) -> UInt64 {
    var generator = Seeded(state: inputs.reduce(salt) { $0 &* 31 &+ $1 })
    return generator.next()
  }

  /// One operator. With no time, it cannot be replayed.
  func run(_ inputs: [Storage], salt: UInt64 = 0, nanoseconds: Int = 0) throws -> Storage {
    let values = try inputs.map { try use($0, secures: false) }
    let output = try make(Self.mix(inputs.map { $0.contents ?? 0 }, salt))
    if isRecording && nanoseconds > 0 {
      let value = bind(output, to: recomputer.addValue(size: Self.size))
      let work = Work(nanoseconds: nanoseconds)
      let recipe = try #require(recomputer.addRecipe(inputs: values, outputs: [value], work: work))
      recipes[recipe] = Recipe(inputs: values, salt: salt)
      recomputer.endUse(of: value)
    }
    values.forEach(recomputer.endUse)
    _ = recomputer.finishOperators(count: 0, mayDrop: true)
    endTurn()
    return output
  }

  func read(_ storage: Storage) throws -> UInt64? {
    let value = try use(storage, secures: false)
    defer { recomputer.endUse(of: value) }
    return storage.contents
  }

  func write(_ storage: Storage, _ contents: UInt64) throws {
    let value = try use(storage, secures: true)
    (storage.contents, storage.value, storages[value]) = (contents, nil, nil)
    recomputer.end(value)
    recomputer.endUse(of: value)
    endTurn()
  }

  func release(_ storage: Storage) {
    released.append(storage)
    endTurn()
  }

  private func use(_ storage: Storage, secures: Bool) throws -> ValueID {
    if let value = storage.value { recomputer.beginUse(of: value) }
    let value = storage.value ?? bind(storage, to: recomputer.addValue(size: Self.size))
    while case .replay(let number) = recomputer.nextStep(toRestore: value, secures: secures) {
      let recipe = try #require(recipes[number])
      let made = try make(
        Self.mix(try recipe.inputs.map { try #require(storages[$0]?.contents) }, recipe.salt))
      let wanted = try #require(recomputer.wantedOutput(at: 0))
      if let dropped = storages[wanted] {
        (dropped.address, dropped.contents) = (made.address, made.contents)
        dropped.references += 1
      } else {
        bind(made, to: wanted)
      }
      replayedSalts.append(recipe.salt)
      recomputer.finishStep()
      endTurn()
    }
    recomputer.finishSteps()
    return value
  }

  private func make(_ contents: UInt64) throws -> Storage {
    let storage = Storage()
    (storage.address, storage.contents) = (try rig.heap.allocate(UInt(Self.size)), contents)
    return storage
  }

  @discardableResult
  private func bind(_ storage: Storage, to value: ValueID) -> ValueID {
    (storage.value, storages[value]) = (value, storage)
    return value
  }

  private func endTurn() {
    while let storage = released.popLast() {
      storage.references -= 1
      guard storage.references == 0 else { continue }
      if let address = storage.address { try? rig.heap.free(address) }
      guard let value = storage.value else { continue }
      storages[value] = nil
      recomputer.end(value)
    }
  }

  /// A chain whose every tensor is saved, and then used from the last. Salts count the operators.
  func step(length: Int, cost: (Int) -> Int) throws {
    var (saved, expected) = ([try run([])], [Self.mix([], 0)])
    for index in 1..<length {
      saved.append(try run([saved[index - 1]], salt: UInt64(index), nanoseconds: cost(index)))
      expected.append(Self.mix([expected[index - 1]], UInt64(index)))
    }
    while let storage = saved.popLast() {
      let contents = try read(storage)
      #expect(contents == expected.popLast())
      release(storage)
    }
  }
}

struct RecomputerTests {
  @Test func aJobFarBelowItsLimitIsNotRecorded() throws {
    let job = try Trainer(room: 100)
    try job.step(length: 20) { _ in 1000 }
    #expect(!job.isRecording)
    try job.step(length: 30) { _ in 1000 }
    #expect(job.isRecording && job.replayedSalts.isEmpty)
  }

  @Test func theFirstStepReplaysOnlyCheapOperatorsAndLittleMoreThanTheExcess() throws {
    let job = try Trainer(room: 100)
    try job.step(length: 130) { $0 % 2 == 0 ? 1000 : 1_000_000 }
    #expect(job.rig.stats.peakSpilled == 0 && job.isEmpty)
    #expect(job.replayedSalts.allSatisfy { $0 % 2 == 0 })
    // The margin leaves room for 93.
    #expect(job.replayedSalts.count == 130 - 93)
  }

  @Test func aLongChainFitsInATenthOfItsMemoryWithEachOperatorReplayedAboutOnce() throws {
    let job = try Trainer(room: 400)
    try job.step(length: 4000) { _ in 1000 }
    #expect(job.rig.stats.peakSpilled == 0 && job.isEmpty)
    #expect(job.replayedSalts.count < 4400)
  }

  @Test func whatCostsMoreThanPagingIsPaged() throws {
    let job = try Trainer(room: 20)
    try job.step(length: 30) { _ in 3 * Costs.host.pagedMebibyte }
    #expect(job.replayedSalts.isEmpty && job.rig.stats.peakSpilled > 0)
  }

  @Test func weightsThatPassTheLimitLeaveReplaysRoom() throws {
    let job = try Trainer(room: 80)
    let weights = try (0..<100).map { _ in try job.run([]) }
    try job.step(length: 40) { _ in 1000 }
    #expect((1..<80).contains(job.replayedSalts.count))
    weights.forEach(job.release)
  }

  @Test func nothingIsDroppedBelowAPeakThatIsPagedAtEveryStep() throws {
    let job = try Trainer(room: 20)
    let hasReplayed = try [50, 50, 50, 1].map { peak in
      try (0..<peak).map { _ in try job.run([]) }.forEach(job.release)
      let before = job.replayedSalts.count
      try job.step(length: 30) { _ in 1000 }
      return job.replayedSalts.count > before
    }
    #expect(hasReplayed == [true, false, false, true])
  }

  @Test func withoutPagingTheLimitRaises() throws {
    let job = try Trainer(room: 20, paging: false)
    #expect(failure { try job.step(length: 30) { _ in 1000 } }?.kind == .outOfMemory)
  }

  @Test(arguments: 0..<12)
  func randomGraphsReadWhatTheyWouldHaveKept(seed: UInt64) throws {
    var random = Seeded(state: seed)
    let job = try Trainer(room: 12 + random.below(20))
    var tensors = [(storage: try job.run([]), contents: Trainer.mix([], 0))]
    for salt in 1...UInt64(600) {
      let place = random.below(tensors.count)
      switch random.below(10) {
      case 0:
        try job.write(tensors[place].storage, salt)
        tensors[place].contents = salt
      case 1:
        #expect(try job.read(tensors[place].storage) == tensors[place].contents)
      case 2...4 where tensors.count > 1:
        job.release(tensors.remove(at: place).storage)
      default:
        let inputs = [tensors[tensors.count - 1], tensors[place]].prefix(1 + random.below(2))
        let output = try job.run(
          inputs.map(\.storage), salt: salt, nanoseconds: 1000 * random.below(20))
        tensors.append((output, Trainer.mix(inputs.map(\.contents), salt)))
      }
    }
    for (storage, contents) in tensors.shuffled(using: &random) {
      #expect(try job.read(storage) == contents)
      job.release(storage)
    }
    #expect(!job.replayedSalts.isEmpty && job.isEmpty)
    job.rig.check()
  }
}
