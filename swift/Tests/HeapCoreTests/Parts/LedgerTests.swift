import Testing

@testable import HeapCore

@Suite struct LedgerTests {
  @Test func aTallyKeepsThePeakThatPassedInsideIt() {
    var ledger = Ledger()
    var tally = Ledger.Tally()
    ledger.countAllocation(of: 100)
    tally.countAllocation(of: 50)
    tally.countFree(of: 50)
    ledger.add(tally)
    let counts = ledger.counts
    #expect((counts.live, counts.peakLive, counts.allocations, counts.frees) == (100, 150, 2, 1))
  }

  @Test func roomIsTheLessOfTheCeilingsAndTheHardLimits() {
    var ledger = Ledger()
    var settings = Settings()
    settings.hardLimit = 100
    ledger.setBounds(from: settings, traits: Like.host.makeDevice().traits)
    ledger.countHeld(30, .resident)
    ledger.countHeld(20, .spill)
    let rooms = [(Backing.resident, 40), (.spill, 40), (.resident, 999), (.resident, 10)]
      .map { ledger.room(for: $0, within: $1) }
    #expect(rooms == [10, 20, 50, -20])
  }

  @Test func onlyTheFirstPagingIsNews() {
    var ledger = Ledger()
    ledger.setLimit(chosen: 100, capacity: 200)
    let first = ledger.beginExceeding()
    ledger.endExceedingIfWellBelowLimit()
    let (isExceeding, second) = (ledger.counts.exceedingSystemRAM, ledger.beginExceeding())
    #expect((first, isExceeding, second) == (true, false, false))
  }

  @Test func aRecordingNeverShowsMoreLiveThanHeld() {
    var ledger = Ledger()
    ledger.record(.alloc, address: 64, bytes: 1)
    ledger.startRecording()
    for _ in 0..<1000 {
      ledger.countHeld(8, .resident)
      ledger.record(.alloc, address: 64, bytes: 8)
      ledger.countHeld(-8, .resident)
      ledger.record(.free, address: 64)
    }
    var kinds: [Event.Kind] = []
    while let event = ledger.nextEvent() { kinds.append(event.kind) }
    #expect(kinds == (0..<1000).flatMap { _ in [Event.Kind.held, .alloc, .free, .held] })
  }
}
