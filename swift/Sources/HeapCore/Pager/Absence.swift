/// A stretch of a step for which a block could be away.
struct Absence {
  var block: BlockID
  /// The use after which it would leave. Nil for a block that the step does not use.
  var use: Int?
  var size: Int
  var stretch: Range<Int>
  /// Absences of a higher rank are chosen first.
  var rank: Int

  /// Three ranks for each doubling of the time away for a transfer, so that like absences tie.
  static func rank(timeAway: Int, transfers: Double) -> Int {
    let merit = Double(timeAway) / transfers
    return Int((merit * merit * merit).exponent)
  }

  /// Half of the bytes are in blocks no larger than this.
  static func usualSize(among sizes: [Int]) -> Int {
    var half = sizes.reduce(0, +) / 2
    let median = sizes.sorted().first {
      half -= $0
      return half <= 0
    }
    return median ?? 0
  }
}

extension Profile {
  /// Chooses absences until the peak is within `ceiling` or none would help, and takes them off.
  ///
  /// Among equals it takes an even share all through the step. Taking them in order would leave the
  /// link idle for most of the step, and too slow for the rest.
  mutating func lower(to ceiling: Int, by absences: [Absence]) -> [Absence] {
    var chosen: [Absence] = []
    let ranks = Dictionary(grouping: absences) { $0.rank }
    for rank in ranks.keys.sorted(by: >) where peak > ceiling {
      for absence in Self.giantsLast(Self.scattered(ranks[rank, default: []]))
      where most(in: absence.stretch) > ceiling {
        add(-absence.size, to: absence.stretch)
        chosen.append(absence)
      }
    }
    // An early choice may have been made needless by later ones.
    return chosen.reversed().filter {
      guard most(in: $0.stretch) + $0.size <= ceiling else { return true }
      add($0.size, to: $0.stretch)
      return false
    }
  }

  /// A block comes back whole, so one that is far larger than the rest would need room of its own.
  private static func giantsLast(_ absences: [Absence]) -> [Absence] {
    let largest = 2 * Absence.usualSize(among: absences.map { $0.size })
    return absences.filter { $0.size <= largest } + absences.filter { $0.size > largest }
  }

  /// Any number from the start are spread evenly, so a plan that needs more keeps the same ones,
  /// which have their copies already.
  private static func scattered(_ absences: [Absence]) -> [Absence] {
    let goldenRatio: UInt64 = 0x9E37_79B9_7F4A_7C15
    return absences.sorted { ($0.block, $0.use ?? 0) < ($1.block, $1.use ?? 0) }.enumerated()
      .sorted { UInt64($0.offset) &* goldenRatio < UInt64($1.offset) &* goldenRatio }
      .map { $0.element }
  }
}
