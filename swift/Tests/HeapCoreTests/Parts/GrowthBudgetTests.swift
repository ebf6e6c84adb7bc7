import Testing

@testable import HeapCore

@Suite struct GrowthBudgetTests {
  private let peak = 2560.mebibytes

  /// Holds just its peak, so that its allowance is its slack.
  private func atPeak(_ like: Like) -> Parts {
    let parts = Parts(like)
    parts.ledger.countHeld(peak, .resident)
    parts.budget.note(used: peak, parts.ledger)
    return parts
  }

  private func slack(_ parts: Parts) -> Int {
    parts.budget.allowance(.resident, parts.store, parts.ledger)
  }

  private func move(_ bytes: Int, _ parts: Parts) {
    parts.budget.payForMoving(bytes, under: parts.request(parts.page), parts.ledger)
  }

  @Test func rentBuysSlackAndWorkWearsTheDebtDown() {
    let parts = atPeak(.cuda)
    move(peak / 2, parts)
    #expect(slack(parts) == peak / 128)
    move(peak, parts)
    let bought = slack(parts)
    #expect((peak / 10..<peak / 6).contains(bought))
    parts.ledger.countAllocation(of: 200 * peak)
    #expect((peak / 64..<bought).contains(slack(parts)))
    parts.ledger.countAllocation(of: 2000 * peak)
    #expect(slack(parts) == peak / 128)
    move(100 * peak, parts)
    #expect(slack(parts) == peak / 2)
    parts.budget.startOver(used: peak)
    #expect(slack(parts) == peak / 128)
  }

  @Test func theSameMovesBuyNothingWhereTheyAreCheap() {
    let parts = atPeak(.host)
    for _ in 0..<100 {
      parts.ledger.countAllocation(of: 3 * peak)
      move(peak, parts)
    }
    #expect(slack(parts) < peak / 1000)
  }

  @Test func workEarnsFlushesButNotForEver() {
    let parts = atPeak(.metal)
    func spend() -> Int {
      var count = 0
      while parts.budget.affordsFlush(parts.ledger) {
        parts.budget.payForFlush(parts.ledger)
        count += 1
      }
      return count
    }
    let earned = [0, 12.gibibytes, 12_000.gibibytes].map { bytes in
      parts.ledger.countAllocation(of: bytes)
      parts.ledger.countFree(of: bytes)
      return spend()
    }
    #expect(earned == [0, 10, 100])
  }

  @Test func remadeHeapsBuyA32ndOfThePeakAtMost() {
    let parts = atPeak(.metal)
    let affords = { (size: Int) in
      parts.budget.affordsHeap(of: size, replacing: 0, parts.store, parts.ledger)
    }
    #expect(!affords(peak / 100))
    parts.budget.payForReleasingHeaps(of: 1000 * peak, parts.ledger)
    #expect(affords(peak / 32) && !affords(peak / 30))
  }

  @Test(arguments: [(0, true), (64.mebibytes, false)])
  func onlyAStepThatMeetsItsPeakAgainIsFixed(shortfall: Int, isFixed: Bool) {
    let parts = atPeak(.host)
    for _ in 0..<2 {
      #expect(slack(parts) == 0)
      parts.ledger.countAllocation(of: peak)
      for _ in 0..<5 { parts.budget.note(used: peak - shortfall, parts.ledger) }
    }
    #expect(slack(parts) == (isFixed ? peak / 32 : 0))
  }

  @Test func onlyASteadyRiseCountsAsCreeping() {
    var (random, varying, rising) = (Seeded(state: 0), CreepingSizes(), CreepingSizes())
    for step in 0..<2000 {
      _ = varying.noteMove(under: (64 + random.below(448)).mebibytes)
      if step < 18 { _ = rising.noteMove(under: (100 + step).mebibytes << (step % 2)) }
    }
    let sizes = [50, 100, 200, 400].map(\.mebibytes)
    #expect(sizes.map(rising.includes) == [false, true, true, false])
    #expect(!sizes.contains(where: varying.includes))
  }
}
