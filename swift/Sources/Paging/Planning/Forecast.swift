import HeapCore

/// The latest step, at the sizes that the next is expected to have.
struct Forecast {
  /// What the step does with one block.
  private struct Life {
    var firstUse: History.Use
    var lastTime: Int
    var isWritten: Bool
    var passes = 0
    var gaps: [Int] = []
  }

  private let predictor: Predictor
  private let residency: Residency
  private let methods: [Method]
  private let step: Range<Int>
  private let uses: Range<Int>
  private var lives = IntMap<BlockID, Life>()

  init(_ predictor: Predictor, step: Range<Int>, _ residency: Residency, _ methods: [Method]) {
    (self.predictor, self.step, self.residency, self.methods) = (
      predictor, step, residency, methods
    )
    uses = predictor.history[time: step.lowerBound].uses.lowerBound..<predictor.history.endOfUses
    for index in uses {
      let use = predictor.history[use: index]
      var life =
        lives.removeValue(forKey: use.block) ?? Life(firstUse: use, lastTime: 0, isWritten: false)
      life.lastTime = use.time
      life.isWritten = life.isWritten || use.isWritten
      life.passes += use.passes
      if let gap = use.gap { life.gaps.append(gap) }
      lives[use.block] = life
    }
  }

  /// The job's bytes at each phase.
  var footprints: [Int] {
    var changes = [Int](repeating: 0, count: step.count + 1)
    for (_, life) in lives where life.firstUse.variesFor > 0 && !life.firstUse.methods.isEmpty {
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
  var intervals: [Interval] {
    var intervals = residency.entries.compactMap { block, entry -> Interval? in
      guard lives[block] == nil,
        let (method, _) = methods.cheapest(of: entry.methods, isWritten: !entry.isClean)
      else { return nil }
      // Those that are offloaded already stay so, and the longest idle follow.
      let merit =
        entry.place == .offloaded ? .max : -predictor.idleTime(of: block).leadingZeroBitCount
      return wholeStep(block, entry, by: method, Interval.Rank(tier: .unused, merit: merit))
    }
    let usualSize = Interval.usualSize(among: uses.map { predictor.history[use: $0].size })
    // A weight's waits rank alike, as its one between two phases and its many within one, or those
    // in a forward and a backward pass. The same blocks then leave throughout, and only they need
    // room on the host.
    let usualGaps = lives.reduce(into: IntMap<BlockID, Int>()) {
      $0[$1.key] = Interval.usualSize(among: $1.value.gaps)
    }
    for index in uses {
      let use = predictor.history[use: index]
      guard let gap = use.gap, gap > 1, use.isClosed || predictor.isLive(use.block),
        let life = lives[use.block],
        let (method, price) = methods.cheapest(
          of: residency.entries[use.block]?.methods ?? use.methods, isWritten: life.isWritten,
          smallness: Double(usualSize) / Double(max(1, use.size)))
      else { continue }
      var worth = min(gap, usualGaps[use.block] ?? gap)
      if !life.isWritten, life.gaps.count > 1, worth >= step.count / Tuning.amplyIdleDivisor {
        // Below a weight that is used once, and above any activation.
        worth = step.count * 2 / 3
      }
      intervals.append(
        Interval(
          block: use.block, use: index, size: expectedSize(use),
          stretch: phase(use.time) + 1..<phase(use.time) + gap,
          rank: Interval.rank(timeOffloaded: worth, price: price), method: method))
    }
    return intervals
  }

  /// The bytes that the step's operators read and write.
  var traffic: Int { lives.reduce(0) { $0 + $1.value.passes * $1.value.firstUse.size } }

  /// The whole step, for each small block that it reads just once.
  var readsInPlace: [Interval] {
    lives.compactMap { block, life -> Interval? in
      guard life.passes == 1, !life.isWritten, let entry = residency.entries[block],
        case let allowed = methods.set(where: { entry.size <= methods[$0].largestReadInPlace }),
        let (method, _) = methods.cheapest(
          of: entry.methods.intersection(allowed), isWritten: false)
      else { return nil }
      // The less that it takes to get there, the sooner it is chosen.
      let merit = entry.place == .offloaded ? 2 : entry.isClean ? 1 : 0
      return wholeStep(block, entry, by: method, Interval.Rank(tier: .readInPlace, merit: merit))
    }
  }

  private func wholeStep(
    _ block: BlockID, _ entry: Residency.Entry, by method: MethodID, _ rank: Interval.Rank
  ) -> Interval {
    Interval(block: block, size: entry.size, stretch: 0..<step.count, rank: rank, method: method)
  }

  private func phase(_ time: Int) -> Int { time - step.lowerBound }

  /// Blocks that are live have this step's size already.
  private func expectedSize(_ use: History.Use) -> Int {
    guard use.variesFor > 0, !predictor.isLive(use.block) else { return use.size }
    return Int(Double(use.size) * predictor.scale)
  }
}
