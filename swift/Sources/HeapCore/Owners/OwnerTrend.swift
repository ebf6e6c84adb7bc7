/// Whether an owner keeps growing. It is judged from the blocks alone, at any point in a step.
public struct OwnerTrend: Equatable, Sendable {
  public enum Kind: UInt8, Sendable {
    case steady
    /// It keeps adding blocks that it never frees.
    case pilesUp
    /// It keeps replacing its blocks with larger ones.
    case swells
  }

  public var kind = Kind.steady
  public var bytes = 0
  public var blocks = 0
  /// In how many of the caller's steps it has grown.
  public var steps = 0

  /// Whether growth that took `span`, with pauses of up to `gap`, may still go on after `idle`.
  fileprivate static func goesOn(idle: Int, span: Int, gap: Int) -> Bool {
    idle <= max(2 * gap, span / 8) + Tuning.allocationsInAPause
  }
}

/// The ages of one owner's live blocks.
struct Pile {
  private var seen = 0
  private var (newest, median, oldest, longestGap) = (0, 0, 0, 0)
  private var outlivers = Holding()
  /// The largest block that is too young to tell, and whether an outliver has its size.
  private var youngster = (bytes: 0, isAlike: false)
  private var (steps, latestStep) = (0, -1)

  /// Takes the owner's `count` blocks, from the newest.
  mutating func add(_ bytes: Int, age: Int, step: Int, of count: Int, longestLife: Int) {
    if seen == 0 { (newest, oldest) = (age, age) }
    if seen == count / 2 { median = age }
    // The oldest eighth may be from long before a leak began.
    if seen < count - count / 8 { (longestGap, oldest) = (max(longestGap, age - oldest), age) }
    // Activations, a bounded cache and an epoch's results all die at about the same age each time.
    if age >= 2 * longestLife {
      outlivers = outlivers + Holding(bytes: bytes, blocks: 1)
      if bytes > 0 && bytes == youngster.bytes { youngster.isAlike = true }
    } else {
      youngster.bytes = max(youngster.bytes, bytes)
    }
    if step != latestStep { (steps, latestStep) = (steps + 1, step) }
    seen += 1
  }

  var trend: OwnerTrend? {
    let span = oldest - newest
    let isSpreadOut = span > 0 && 3 * longestGap <= span
    // A cache of finitely many things fills ever more slowly.
    let keepsItsPace = median <= 3 * (oldest - median) + Tuning.allocationsInAPause
    guard outlivers.blocks >= Tuning.fewestPiledBlocks, isSpreadOut, keepsItsPace,
      OwnerTrend.goesOn(idle: newest, span: span, gap: longestGap)
    else { return nil }
    var kept = outlivers
    if youngster.isAlike { kept = kept + Holding(bytes: youngster.bytes, blocks: 1) }
    return OwnerTrend(kind: .pilesUp, bytes: kept.bytes, blocks: kept.blocks, steps: steps)
  }
}

/// How often an owner has held more than ever before. All-zero memory is never.
struct Highs {
  private var (bytes, count, allocations, allocationsSince) = (0, 0, 0, 0)
  private var (first, latest, longestGap) = (0, 0, 0)
  private var (steps, latestStep) = (0, 0)

  /// Takes what it holds before an allocation. Afterwards a block and its replacement are both
  /// live, and the largest such pair would hide the growth of the owner's other blocks.
  mutating func note(_ held: Int, at time: Int, step: Int) {
    (allocations, allocationsSince) = (allocations + 1, allocationsSince + 1)
    guard held > bytes else { return }
    if count == 0 { first = time } else { longestGap = max(longestGap, time - latest) }
    if count == 0 || step != latestStep { (steps, latestStep) = (steps + 1, step) }
    (bytes, count, allocationsSince, latest) = (held, count + 1, 0, time)
  }

  func trend(of now: Holding, at time: Int) -> OwnerTrend? {
    let replacesItsBlocks = now.blocks > 0 && 3 * now.blocks <= count
    // It may replace its blocks in turn, and only one of them need grow.
    let isStillRising = count >= allocations / (now.blocks + 1) && allocationsSince <= now.blocks
    guard count >= Tuning.fewestHighs, replacesItsBlocks, isStillRising,
      OwnerTrend.goesOn(idle: time - latest, span: latest - first, gap: longestGap)
    else { return nil }
    return OwnerTrend(kind: .swells, bytes: now.bytes, blocks: now.blocks, steps: steps)
  }
}
