import Testing

@testable import Paging

/// A network whose layers differ only in their weights, which are the blocks 1, 2 and so on.
private struct Network {
  var predictor = Predictor()
  private var nextBlock = 1000

  init(capacity: Int = 1 << 18) { predictor = Predictor(history: History(capacity: capacity)) }

  mutating func run(_ weights: some Sequence<BlockID>, name: UInt32 = 1, size: Int = 100) {
    for weight in weights {
      nextBlock += 1
      let output = Access(block: nextBlock, size: size, isWritten: true, isNew: true)
      _ = predictor.observe(
        name, [Access(block: weight, size: 100, isWritten: false), output], footprint: 0)
      predictor.forget(nextBlock - 1)
    }
  }
}

struct PredictorTests {
  @Test func findsTheStepAndNotTheLayer() {
    var network = Network()
    network.run(1...50)
    #expect(network.predictor.period == nil)
    network.run(1...50)
    network.run(1...10)
    #expect(network.predictor.period == 50)
    #expect(network.predictor.due(10) == network.predictor.now + 50)
    #expect(network.predictor.idleTime(of: 11) == 1)
  }

  @Test func followsShapesThatVary() {
    var network = Network()
    for _ in 0..<2 { network.run(1...50) }
    network.run(1...10, size: 150)
    #expect(network.predictor.period == 50)
    #expect(network.predictor.scale == 1.5)
  }

  @Test func keepsItsPlaceThroughADetour() {
    var network = Network()
    for _ in 0..<2 { network.run(1...80) }
    network.run(Array(1...20) + [500, 501] + Array(23...30))
    #expect(network.predictor.period == 80)
  }

  @Test func recoversWhenTheProgramChanges() {
    var network = Network()
    for _ in 0..<3 { network.run(1...50) }
    for _ in 0..<4 { network.run((1...40).reversed(), name: 2) }
    #expect(network.predictor.period == 40)
    for _ in 0..<3 { network.run(1...50) }
    #expect(network.predictor.period == 50)
  }

  @Test func theHistoryIsBoundedAndStillServes() {
    var network = Network(capacity: 1024)
    for _ in 0..<200 { network.run(1...50) }
    let history = network.predictor.history
    #expect(history.end == 10_000)
    #expect(history.endOfUses - history[time: history.start].uses.lowerBound <= 1024)
    #expect(network.predictor.period == 50)
  }
}
