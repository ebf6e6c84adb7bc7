import Testing

@testable import HeapCore
@testable import Paging

struct PlanningTests {
  @Test(arguments: 0..<8) func aProfileAgreesWithAnArray(seed: UInt64) {
    var random = Seeded(state: seed)
    var bytes = (0...random.below(40)).map { _ in random.below(1000) }
    var profile = Profile(bytes)
    func stretch() -> Range<Int> {
      let start = random.below(2 * bytes.count)
      return start..<start + 1 + random.below(bytes.count)
    }
    for _ in 0..<100 {
      let (changed, asked, amount) = (stretch(), stretch(), random.below(200) - 100)
      profile.add(amount, to: changed)
      for phase in changed { bytes[phase % bytes.count] += amount }
      #expect(profile.most(in: asked) == asked.map { bytes[$0 % bytes.count] }.max())
      #expect(profile.peak == bytes.max())
    }
  }

  @Test func equalWeightsLeaveEvenlyAndTheSameOnesEachTime() {
    let weights = (0..<100).map {
      Interval(block: $0, size: 1, stretch: 0..<100, rank: .init(merit: 0))
    }
    func leaving(_ count: Int) -> [BlockID] {
      var profile = Profile(Array(repeating: 100, count: 100))
      return profile.lower(to: 100 - count, by: weights).map { $0.block }.sorted()
    }
    let chosen = leaving(40)
    #expect(chosen.count == 40)
    #expect(zip(chosen, chosen.dropFirst()).allSatisfy { $1 - $0 <= 5 })
    #expect(Set(chosen).isSubset(of: leaving(50)))
  }

  @Test(arguments: [0, 13, 100]) func aGiantStaysIfOthersCanLeave(giant: BlockID) {
    let weights = (0...100).map {
      Interval(
        block: $0, size: $0 == giant ? 20 : 1, stretch: $0 + 1..<$0 + 101, rank: .init(merit: 0))
    }
    func bytesMoved(excess: Int) -> Int {
      var profile = Profile(Array(repeating: 120, count: 101))
      let chosen = profile.lower(to: 120 - excess, by: weights)
      #expect(profile.peak <= 120 - excess)
      return chosen.reduce(0) { $0 + $1.size }
    }
    #expect(bytesMoved(excess: 70) == 71)
    #expect(bytesMoved(excess: 100) == 120)
  }

  @Test func onlyIntervalsThatLowerThePeakAreChosen() {
    var profile = Profile([1, 1, 9, 9, 1])
    let intervals = [
      Interval(block: 1, size: 4, stretch: 4..<7, rank: .init(merit: 9)),
      Interval(block: 2, size: 1, stretch: 2..<4, rank: .init(merit: 5)),
      Interval(block: 3, size: 4, stretch: 1..<4, rank: .init(merit: 1)),
    ]
    #expect(profile.lower(to: 5, by: intervals).map { $0.block } == [3])
    #expect(profile.peak == 5)
  }

  @Test func theRoomForFilesFollowsAChangeButNotASwing() {
    var (room, now) = (FileRoom(), 0)
    func rooms(_ reading: (Int) -> Int) -> [Int] {
      (0..<1000).map { tick in
        now += 10_000_000
        room.update(at: now) { reading(tick).mebibytes }
        return room.bytes / 1.mebibytes
      }
    }
    #expect(rooms { $0 % 40 < 30 ? 1000 : 900 }.allSatisfy { (969...1000).contains($0) })
    #expect(rooms { _ in 400 }.last ?? .max < 410)
  }

  @Test func theMarginFollowsTheTrouble() {
    let limit = 64.gibibytes
    var (margin, remapped) = (Margin(pageSize: 4.mebibytes), 0)
    func steps(remapping bytes: Int) -> Int {
      for _ in 0..<20 {
        remapped += bytes
        for _ in 0..<300 { margin.countOperator(of: 300, remapped: remapped, limit: limit) }
      }
      return margin.bytes(of: limit)
    }
    #expect(steps(remapping: 0) == limit / 256)
    #expect(steps(remapping: limit) == limit / 8)
    #expect(steps(remapping: 0) == limit / 256)
  }

  @Test(arguments: [true, false]) func onlyAJobThatFitsIsLeftAlone(isPaging: Bool) {
    var gate = ObservationGate(share: 0)
    for _ in 0..<5000 {
      gate.countOperators(1)
      gate.note(live: 1000, isPaging: isPaging)
    }
    #expect(gate.isQuiet == !isPaging)
    #expect(gate.alarm.live == 1125)
  }
}
