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
      var equals = ranks[rank, default: []]
      while peak > ceiling {
        equals.removeAll { most(in: $0.stretch) <= ceiling }
        guard !equals.isEmpty else { break }
        equals = takeShare(of: equals, ceiling: ceiling, into: &chosen)
      }
    }
    // An early choice may have been made needless by later ones.
    return chosen.reversed().filter {
      guard most(in: $0.stretch) + $0.size <= ceiling else { return true }
      add($0.size, to: $0.stretch)
      return false
    }
  }

  /// Returns those that it left.
  private mutating func takeShare(of equals: [Absence], ceiling: Int, into chosen: inout [Absence])
    -> [Absence]
  {
    let total = equals.reduce(0) { $0 + $1.size }
    // The floor bounds the number of passes.
    let share = max(Double(peak - ceiling) / Double(total), 1 / 64)
    var owed = 0.0
    return equals.filter {
      owed += share * Double($0.size)
      guard owed > 0, most(in: $0.stretch) > ceiling else { return true }
      owed -= Double($0.size)
      add(-$0.size, to: $0.stretch)
      chosen.append($0)
      return false
    }
  }
}
