public struct Holding: Equatable, Sendable {
  public var bytes = 0
  public var blocks = 0

  static func + (a: Self, b: Self) -> Self {
    Self(bytes: a.bytes + b.bytes, blocks: a.blocks + b.blocks)
  }

  static func - (a: Self, b: Self) -> Self {
    Self(bytes: a.bytes - b.bytes, blocks: a.blocks - b.blocks)
  }
}

/// The times at which every owner's holding is remembered.
struct Moments {
  var peak = 0
  var highestPeak = 0
  var mark = -1
}

/// One owner's blocks. All-zero memory is an empty one.
struct Account {
  /// A holding at some moment. It is copied only before the first change after that, so a new peak
  /// costs nothing for the owners that it leaves alone.
  private struct Memory {
    private var moment: Int
    private var holding: Holding

    func recall(_ wanted: Int, now: Holding) -> Holding { moment == wanted ? holding : now }

    mutating func keep(_ now: Holding, for wanted: Int) {
      if moment != wanted { (moment, holding) = (wanted, now) }
    }

    mutating func amend(by change: Holding, since birth: Int) {
      if birth <= moment { holding = holding + change }
    }
  }

  private var now: Holding
  private var atPeak: Memory
  private var atHighestPeak: Memory
  private var atMark: Memory
  /// Of the blocks that it has freed.
  private var longestLife: Int
  private var highs: Highs
  private var pile: Pile
  private var recentTrend: OwnerTrend

  mutating func allocate(_ bytes: Int, at time: Int, step: Int, _ moments: Moments) {
    highs.note(now.bytes, at: time, step: step)
    transfer(Holding(bytes: bytes, blocks: 1), born: time, moments)
  }

  mutating func free(_ bytes: Int, life: Int, _ moments: Moments) {
    transfer(Holding(bytes: -bytes, blocks: -1), born: .max, moments)
    longestLife = max(longestLife, life)
  }

  /// Changes the holding now, and at each moment since `birth`.
  mutating func transfer(_ change: Holding, born birth: Int, _ moments: Moments) {
    atPeak.keep(now, for: moments.peak)
    atHighestPeak.keep(now, for: moments.highestPeak)
    atMark.keep(now, for: moments.mark)
    atPeak.amend(by: change, since: birth)
    atHighestPeak.amend(by: change, since: birth)
    atMark.amend(by: change, since: birth)
    now = now + change
  }

  // A survey shows it each of its blocks, from the newest. The trend is known after that.

  mutating func beginSurvey() { pile = Pile() }

  mutating func survey(_ bytes: Int, age: Int, step: Int) {
    pile.add(bytes, age: age, step: step, of: now.blocks, longestLife: longestLife)
  }

  mutating func keepTrend(at time: Int) { recentTrend = trend(at: time) }

  func holder(_ owner: Owner, at time: Int, _ moments: Moments) -> Holder? {
    let holder = Holder(
      owner: owner, now: now, atPeak: atPeak.recall(moments.peak, now: now),
      atHighestPeak: atHighestPeak.recall(moments.highestPeak, now: now),
      atMark: atMark.recall(moments.mark, now: now), trend: trend(at: time),
      recentTrend: recentTrend)
    let blocks = now + holder.atPeak + holder.atHighestPeak + holder.atMark
    return blocks.blocks > 0 || recentTrend.kind != .steady ? holder : nil
  }

  private func trend(at time: Int) -> OwnerTrend {
    pile.trend ?? highs.trend(of: now, at: time) ?? OwnerTrend()
  }
}
