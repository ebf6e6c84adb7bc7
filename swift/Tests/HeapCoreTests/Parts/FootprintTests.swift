import Testing

@testable import HeapCore

@Suite struct DensityHistoryTests {
  @Test func trustGrowsWithTheLargestDenseBlock() {
    var history = DensityHistory()
    #expect(history.trusts(32.mebibytes, inBlockOf: 32.mebibytes, used: 0))
    #expect(!history.trusts(200.mebibytes, inBlockOf: 200.mebibytes, used: 0))
    history.noteDense(blockOf: 100.mebibytes, isCertain: true)
    #expect(history.trusts(200.mebibytes, inBlockOf: 200.mebibytes, used: 0))
  }

  @Test func aSparseBlockCastsDoubtOnSizesNearItsOwnUntilItIsWritten() {
    var history = DensityHistory()
    history.noteUnwritten(100.mebibytes, inBlockOf: 128.mebibytes)
    #expect(history.suspects(blockOf: 64.mebibytes, used: 0))
    #expect(!history.suspects(blockOf: 4.mebibytes, used: 0))
    #expect(!history.suspects(blockOf: 64.mebibytes, used: 8.gibibytes))
    history.noteUnwritten(-100.mebibytes, inBlockOf: 128.mebibytes)
    #expect(!history.suspects(blockOf: 64.mebibytes, used: 0))
  }
}

@Suite struct ProcessWatchTests {
  /// Sizes are in MiB. Returns what should go back when the tensors are freed and `rest` grows.
  private func step(_ watch: inout ProcessWatch, tensors: Int, rest: Int) -> Int {
    let (held, page) = (tensors.mebibytes, 2.mebibytes)
    #expect(watch.surplus(process: held, held: held, used: held, pageSize: page) == 0)
    _ = watch.surplus(process: held, held: held, used: 0, pageSize: page)
    return watch.surplus(process: held + rest.mebibytes, held: held, used: 0, pageSize: page) >> 20
  }

  @Test func theCacheMayNotRaiseThePeak() {
    var watch = ProcessWatch()
    #expect(step(&watch, tensors: 1000, rest: 16) == 0)
    #expect(step(&watch, tensors: 1000, rest: 300) == 300)
  }

  /// Each list is how much of the block had been written at each look before it was freed.
  @Test(arguments: [[], [0], [40], [40, 160], [256]])
  func fillingABlockIsNotGrowthOfTheRest(looks: [Int]) {
    var watch = ProcessWatch()
    func surplus(process: Int, used: Int) -> Int {
      watch.surplus(
        process: process.mebibytes, held: 256.mebibytes, used: used.mebibytes, pageSize: 4096) >> 20
    }
    watch.note(used: 256.mebibytes)
    for written in looks { #expect(surplus(process: 500 + written, used: 256) == 0) }
    #expect(surplus(process: 756, used: 0) == 0)
    #expect(surplus(process: 856, used: 0) == 100)
  }

  @Test func aFixedStepThatKeepsComingBackKeepsItsCache() {
    var watch = ProcessWatch()
    #expect((0..<5).map { _ in step(&watch, tensors: 1000, rest: 300) } == [300, 300, 0, 0, 0])
  }
}
