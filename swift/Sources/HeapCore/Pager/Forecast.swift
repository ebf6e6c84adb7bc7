/// The latest step, at the sizes that the next is expected to have.
struct Forecast {
  /// What the step does with one block.
  private struct Life {
    var firstUse: History.Use
    var lastTime: Int
    var isWritten: Bool
    var passes = 0
  }

  /// A copy crosses the link an eighth faster than a kernel's reads do. Above this size, that is
  /// worth the program's time to start it.
  private static var largestReadInPlace: Int { 16.mebibytes }

  private let predictor: Predictor
  private let residence: Residence
  private let step: Range<Int>
  private let uses: Range<Int>
  private var lives: [BlockID: Life] = [:]

  init(_ predictor: Predictor, step: Range<Int>, _ residence: Residence) {
    (self.predictor, self.step, self.residence) = (predictor, step, residence)
    uses = predictor.history[time: step.lowerBound].uses.lowerBound..<predictor.history.endOfUses
    for index in uses {
      let use = predictor.history[use: index]
      var life = lives[use.block] ?? Life(firstUse: use, lastTime: 0, isWritten: false)
      life.lastTime = use.time
      life.isWritten = life.isWritten || use.isWritten
      life.passes += use.passes
      lives[use.block] = life
    }
  }

  /// The job's bytes at each phase.
  var footprints: [Int] {
    var changes = [Int](repeating: 0, count: step.count + 1)
    for life in lives.values where life.firstUse.variesFor > 0 && life.firstUse.isMovable {
      let growth = expectedSize(life.firstUse) - life.firstUse.size
      changes[life.firstUse.previous == nil ? phase(life.firstUse.time) : 0] += growth
      changes[phase(life.lastTime) + 1] -= growth
    }
    var growth = 0
    return step.map {
      growth += changes[phase($0)]
      return predictor.history[time: $0].footprint + growth
    }
  }

  /// Every stretch between two uses of a block, and the whole step for blocks that it leaves alone.
  var absences: [Absence] {
    var absences = residence.entries.compactMap { block, entry -> Absence? in
      guard lives[block] == nil, entry.isMovable else { return nil }
      // They move only once. Those that are away already stay so, and the longest idle follow.
      let rank = 1000 + (entry.place == .away ? 100 : predictor.rest(of: block).log2)
      return Absence(block: block, size: entry.size, stretch: 0..<step.count, rank: rank)
    }
    // On a GPU each move takes the program's time, and a small one leaves a hole that few blocks
    // fit. So it costs as much as one of the usual size.
    let leastCost =
      residence.mover.isAdvisory
      ? 0 : Absence.usualSize(among: uses.map { predictor.history[use: $0].size })
    for index in uses {
      let use = predictor.history[use: index]
      guard let gap = use.gap, gap > 1, use.isClosed || predictor.isLive(use.block),
        residence.entries[use.block]?.isMovable ?? use.isMovable, let life = lives[use.block]
      else { continue }
      let cost = (life.isWritten ? 2 : 1) * max(1, Double(leastCost) / Double(max(1, use.size)))
      absences.append(
        Absence(
          block: use.block, use: index, size: expectedSize(use),
          stretch: phase(use.time) + 1..<phase(use.time) + gap,
          rank: Absence.rank(timeAway: gap, transfers: cost)))
    }
    return absences
  }

  /// The bytes that the step's operators read and write.
  var traffic: Int { lives.values.reduce(0) { $0 + $1.passes * $1.firstUse.size } }

  /// The whole step, for each small block that it reads just once. Those that are away go first.
  var exiles: [Absence] {
    lives.compactMap { block, life -> Absence? in
      guard life.passes == 1, !life.isWritten, let entry = residence.entries[block],
        entry.isMovable, entry.size <= Self.largestReadInPlace
      else { return nil }
      let rank = entry.place == .away ? 902 : entry.isClean ? 901 : 900
      return Absence(block: block, size: entry.size, stretch: 0..<step.count, rank: rank)
    }
  }

  private func phase(_ time: Int) -> Int { time - step.lowerBound }

  /// Blocks that are live have this step's size already.
  private func expectedSize(_ use: History.Use) -> Int {
    guard use.variesFor > 0, !predictor.isLive(use.block) else { return use.size }
    return Int(Double(use.size) * predictor.scale)
  }
}
