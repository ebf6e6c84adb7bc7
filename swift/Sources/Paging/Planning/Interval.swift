import HeapCore

/// A stretch of a step for which a block could be offloaded, and by which method.
struct Interval {
  /// Intervals of a higher rank are chosen first.
  struct Rank: Comparable, Hashable {
    enum Tier: Comparable {
      case betweenUses
      /// These two move once, and not in each step. The second is never read, either.
      case readInPlace, unused
    }

    var tier = Tier.betweenUses
    var merit: Int

    static func < (left: Rank, right: Rank) -> Bool {
      (left.tier, left.merit) < (right.tier, right.merit)
    }
  }

  var block: BlockID
  /// The use after which it would leave. Nil for a block that would stay offloaded.
  var use: Int?
  var size: Int
  var stretch: Range<Int>
  var rank: Rank
  var method: MethodID = 0

  /// Three ranks for each doubling of the time offloaded at a price, so that like intervals tie.
  static func rank(timeOffloaded: Int, price: Double) -> Rank {
    let merit = Double(timeOffloaded) / price
    return Rank(merit: Int((merit * merit * merit).exponent))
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
  /// Chooses intervals until the peak is within `ceiling` or none would help, and takes them off.
  ///
  /// Among equals it takes an even share all through the step. Taking them in order would leave the
  /// link idle for most of the step, and too slow for the rest. But `familiar` blocks and those that it
  /// has taken already come first, as the host has places for them.
  mutating func lower(
    to ceiling: Int, by intervals: [Interval], preferring familiar: IntSet<BlockID> = IntSet()
  ) -> [Interval] {
    var (chosen, familiar) = ([Interval](), familiar)
    let ranks = Dictionary(grouping: intervals) { $0.rank }
    for rank in ranks.keys.sorted(by: >) where peak > ceiling {
      let equals = Self.giantsLast(Self.scattered(ranks[rank, default: []]))
      let (first, others) = (
        equals.filter { familiar.contains($0.block) },
        equals.filter { !familiar.contains($0.block) }
      )
      for interval in first + others where most(in: interval.stretch) > ceiling {
        familiar.insert(interval.block)
        add(-interval.size, to: interval.stretch)
        chosen.append(interval)
      }
    }
    // An early choice may have been made needless by later ones.
    return chosen.reversed().filter {
      guard most(in: $0.stretch) + $0.size <= ceiling else { return true }
      add($0.size, to: $0.stretch)
      return false
    }
  }

  private static func giantsLast(_ intervals: [Interval]) -> [Interval] {
    let largest = Tuning.giantFactor * Interval.usualSize(among: intervals.map { $0.size })
    return intervals.filter { $0.size <= largest } + intervals.filter { $0.size > largest }
  }

  /// Any number of blocks from the start are spread evenly, so a plan that needs more keeps the same
  /// ones, which have their copies already. A block's intervals stay together.
  private static func scattered(_ intervals: [Interval]) -> [Interval] {
    let goldenRatio: UInt64 = 0x9E37_79B9_7F4A_7C15
    let byBlock = Dictionary(grouping: intervals) { $0.block }.sorted { $0.key < $1.key }
    return byBlock.enumerated()
      .sorted { UInt64($0.offset) &* goldenRatio < UInt64($1.offset) &* goldenRatio }
      .flatMap { $0.element.value }
  }
}
