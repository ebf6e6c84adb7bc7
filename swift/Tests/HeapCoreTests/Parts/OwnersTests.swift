import Testing

@testable import HeapCore

@Suite struct OwnersTests {
  /// A program in which owner 1 is under test, and owner 2 makes each step's temporaries.
  private struct Program: ~Copyable {
    var owners = Owners()
    private var nextAddress: Address = 64

    @discardableResult
    mutating func make(_ bytes: Int = 100, by owner: Owner = 1) -> Address {
      nextAddress += 64
      owners.add(nextAddress, bytes: bytes, owner: owner)
      return nextAddress
    }

    mutating func work() {
      for _ in 0..<20 { owners.remove(make(by: 2)) }
      owners.endStep()
    }

    mutating func holder(_ owner: Owner = 1) -> Holder? {
      owners.holders().first { $0.owner == owner }
    }
  }

  @Test(arguments: 1...5)
  func holdingsAreThoseOfATableCopiedAtEachMoment(seed: Int) {
    var state = UInt64(seed)
    func random(_ count: Int) -> Int {
      state = state &* 6_364_136_223_846_793_005 &+ 1
      return Int(state >> 33) % count
    }
    var program = Program()
    var (sizes, ownerOf) = ([Address: Int](), [Address: Owner]())
    var (live, peak, highestPeak, marked) = ([Address](), [Address](), [Address](), [Address]())
    // A block that is freed takes its last owner with it.
    let total = { (blocks: [Address]) in blocks.reduce(0) { $0 + sizes[$1]! } }
    for _ in 0..<400 {
      let (choice, owner) = (random(40), Owner(random(5) * 11))
      if choice < 20 || live.isEmpty {
        let bytes = 1 + random(1000)
        let address = program.make(bytes, by: owner)
        (sizes[address], ownerOf[address]) = (bytes, owner)
        live.append(address)
        if total(live) > total(peak) { peak = live }
        if total(live) > total(highestPeak) { highestPeak = live }
      } else if choice < 34 {
        program.owners.remove(live.remove(at: random(live.count)))
      } else if choice < 38 {
        let address = live[random(live.count)]
        let isChanged = program.owners.give(address, to: owner)
        #expect(isChanged == (ownerOf.updateValue(owner, forKey: address) != owner))
      } else if choice == 38 {
        program.owners.mark()
        marked = live
      } else {
        program.owners.resetPeak()
        peak = live
      }
      let holder = program.holder(owner)
      let expected = [live, peak, highestPeak, marked].map { all in
        let own = all.filter { ownerOf[$0] == owner }
        return Holding(bytes: total(own), blocks: own.count)
      }
      let found = [holder?.now, holder?.atPeak, holder?.atHighestPeak, holder?.atMark]
      #expect(found.map { $0 ?? Holding() } == expected)
    }
  }

  @Test func blocksThatAreNeverFreedPileUpUntilTheProgramMovesOn() {
    var program = Program()
    for _ in 0..<10 {
      program.make()
      program.work()
    }
    let growing = program.holder()?.trend
    for _ in 0..<3 { program.work() }
    let later = program.holder()?.trend
    #expect(growing == OwnerTrend(kind: .pilesUp, bytes: 1000, blocks: 10, steps: 10))
    #expect(later == OwnerTrend())
  }

  @Test func aQueueOfBoundedLengthIsSteadyOnceItIsFull() {
    var program = Program()
    var queue: [Address] = []
    for step in 0..<60 {
      queue.append(program.make())
      if queue.count > 20 { program.owners.remove(queue.removeFirst()) }
      program.work()
      let kind = program.holder()?.trend.kind
      if step >= 5 { #expect(kind == (step < 20 ? .pilesUp : .steady)) }
    }
  }

  @Test func aBlockThatIsReplacedByLargerOnesSwellsUntilItStartsOver() {
    var program = Program()
    var block = program.make()
    for round in 0..<2 {
      for step in 1...12 {
        let old = block
        block = program.make(100 * step)
        program.owners.remove(old)
        program.work()
      }
      let trend = program.holder()?.trend
      let swelling = OwnerTrend(kind: .swells, bytes: 1200, blocks: 1, steps: 11)
      #expect(trend == (round == 0 ? swelling : OwnerTrend()))
    }
  }

  @Test(arguments: [[1, 8192, 16], [0, 0, 500, 0], [0, 0, 0]])
  func blocksThatAreReplacedInTurnSwellIfAnyGrows(gains: [Int]) {
    var program = Program()
    var blocks = gains.map { _ in program.make() }
    for step in 1...20 {
      for (index, gain) in gains.enumerated() {
        let old = blocks[index]
        blocks[index] = program.make(100 + gain * step)
        program.owners.remove(old)
      }
      program.work()
    }
    let kind = program.holder()?.trend.kind
    #expect(kind == (gains.contains { $0 > 0 } ? .swells : .steady))
  }

  @Test func theRecentTrendOutlastsTheFreesThatEndAProgram() {
    var program = Program()
    var kept: [Address] = []
    for _ in 0..<40 {
      kept.append(program.make())
      program.work()
    }
    for address in kept { program.owners.remove(address) }
    let holder = program.holder()
    #expect(holder?.trend == OwnerTrend())
    #expect(holder?.recentTrend.kind == .pilesUp)
  }

  @Test func blocksFromBeforeShowNoGrowth() {
    var program = Program()
    for index in 1...50 { program.owners.adopt(Address(index) << 20, bytes: 10) }
    let holder = program.holder(0)
    #expect(holder?.atPeak == Holding(bytes: 500, blocks: 50))
    #expect(holder?.trend == OwnerTrend())
  }
}
