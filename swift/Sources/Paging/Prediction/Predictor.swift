import HeapCore

/// A block for as long as it is live. Older blocks have lower numbers.
typealias BlockID = Int

/// An operator's use of one block.
struct Access {
  var block: BlockID
  var size: Int
  var isWritten: Bool
  /// The operator made it.
  var isNew = false
  var methods: MethodSet = []
  /// How many times over it reads the block.
  var passes = 1
  /// Its address is about to be given out.
  var isPinning = false
}

/// Finds the step that a program repeats, and says when each block is needed next.
///
/// It lines each operator up with its counterpart in the history, and takes what followed then to
/// follow now. Layers look alike, so names cannot tell a layer from a step. Lasting blocks can:
/// two operators that use different weights are not counterparts.
struct Predictor {
  private struct Trail {
    var firstTime: Int
    /// When it was made. Negative if that was not seen.
    var birth: Int
    var latestUse: Int
    var latestTime: Int
    var latestGap: Int
    var due: Int?
  }

  private(set) var history: History
  /// The time of the latest operator's counterpart.
  private(set) var cursor: Int?
  private var trails = IntMap<BlockID, Trail>()
  private var run = 0
  /// When the program last entered another phase.
  private var phaseStart = 0
  /// Since the latest operator that had a counterpart.
  private var strayUses = 0
  /// Of each live block whose size varies, and of its counterpart. Then the sums.
  private var varying = IntMap<BlockID, SIMD2<Int>>()
  private var varyingBytes = SIMD2<Int>.zero

  init(history: History = History()) { self.history = history }

  var now: Int { history.end - 1 }

  /// The length of a step, once it is sure of one.
  var period: Int? {
    guard let cursor, run >= min(now - cursor, Tuning.convincingRun) else { return nil }
    return now - cursor
  }

  /// How large this step's blocks are against the last step's, of those that vary.
  var scale: Double {
    varying.isEmpty
      ? 1 : min(Tuning.largestScale, Double(varyingBytes.x) / Double(max(1, varyingBytes.y)))
  }

  func isLive(_ block: BlockID) -> Bool { trails[block] != nil }
  func latestUse(of block: BlockID) -> Int? { trails[block]?.latestUse }
  /// In operators. One that was not seen being made is older than any.
  func age(of block: BlockID) -> Int {
    trails[block].flatMap { $0.birth < 0 ? nil : now - $0.birth } ?? .max
  }
  func due(_ block: BlockID) -> Int? { trails[block]?.due }

  /// How long the block can be expected to go unused. With no prediction, as long as it has been, or
  /// until it has been as long as the last time.
  func idleTime(of block: BlockID) -> Int {
    guard let trail = trails[block] else { return now + 1 }
    if let due = trail.due, due > now { return due - now }
    return max(now - trail.latestTime, trail.latestGap - (now - trail.latestTime))
  }

  mutating func forget(_ block: BlockID) {
    trails[block] = nil
    varyingBytes &-= varying.removeValue(forKey: block) ?? .zero
  }

  /// Returns the uses of the operator's counterpart, if it has one. No block is in it twice.
  mutating func observe(_ name: UInt32, _ accesses: [Access], footprint: Int) -> Range<Int>? {
    let time = history.end
    var uses = accesses.map {
      History.Use(
        block: $0.block, size: $0.size, time: time, isWritten: $0.isWritten,
        methods: $0.methods, passes: $0.passes,
        previous: trails[$0.block]?.latestUse)
    }
    for (offset, access) in accesses.enumerated() {
      let known = trails[access.block]
      trails[access.block] = Trail(
        firstTime: known?.firstTime ?? time, birth: known?.birth ?? (access.isNew ? time : -1),
        latestUse: history.endOfUses + offset, latestTime: time,
        latestGap: time - (known?.latestTime ?? time))
    }
    history.append(name, uses: uses, footprint: footprint)
    guard let counterpart = align() else { return nil }
    let earlier = history[time: counterpart].uses
    for (offset, index) in history[time: time].uses.enumerated() {
      learn(&uses[offset], from: history[use: earlier.lowerBound + offset])
      history[use: index] = uses[offset]
      trails[uses[offset].block]?.due = uses[offset].gap.map { time + $0 }
    }
    return earlier
  }

  /// Gives each block that the latest step used, and that has no prediction from this phase, its
  /// first use in the next.
  mutating func completeStep(from start: Int) {
    // A block that outlasts a step says nothing of the next one's sizes.
    for block in varying.keys where trails[block]?.firstTime ?? 0 < start {
      varyingBytes &-= varying.removeValue(forKey: block) ?? .zero
    }
    var completed = IntSet<BlockID>()
    for index in history[time: start].uses.lowerBound..<history.endOfUses {
      let use = history[use: index]
      guard let trail = trails[use.block], trail.due ?? 0 <= now || trail.latestTime < phaseStart,
        trail.firstTime < start || !history[use: trail.latestUse].isLast,
        completed.insert(use.block)
      else { continue }
      let due = use.time + history.end - start
      trails[use.block]?.due = due
      history[use: trail.latestUse].gap = due - trail.latestTime
    }
  }

  private mutating func learn(_ use: inout History.Use, from counterpart: History.Use) {
    use.gap = counterpart.gap
    use.isLast = counterpart.gap == nil && (counterpart.isLast || !isLive(counterpart.block))
    guard period != nil else { return }
    use.variesFor =
      use.size != counterpart.size ? Tuning.varyingSteps : max(1, counterpart.variesFor) - 1
    guard use.variesFor > 0, use.previous == nil else { return }
    varying[use.block] = [use.size, counterpart.size]
    varyingBytes &+= [use.size, counterpart.size]
  }

  private mutating func align() -> Int? {
    if let cursor,
      let next = (cursor + 1...cursor + 1 + Tuning.mostSkippedOperators).first(where: {
        isAlike(now, $0)
      })
    {
      (self.cursor, run, strayUses) = (next, run + 1, 0)
      return next
    }
    strayUses += history[time: now].uses.count
    let detourFrom = period != nil && strayUses < Tuning.longestDetour ? cursor : nil
    let nearby = detourFrom.map {
      let reach = (now - $0) / Tuning.detourDivisor
      return $0 - reach...$0 + reach
    }
    guard let (found, likeness) = seek(within: nearby ?? 0...now) else {
      if nearby == nil { (cursor, run) = (nil, 0) }
      return nil
    }
    if nearby?.contains(found) != true { phaseStart = now }
    (cursor, run, strayUses) = (found, max(likeness, nearby == nil ? 0 : run), 0)
    return found
  }

  /// The earlier use of this operator's oldest block that was led up to most like this one.
  private func seek(within times: ClosedRange<Int>) -> (time: Int, likeness: Int)? {
    let oldest = history[time: now].uses.min { history[use: $0].block < history[use: $1].block }
    var best: (time: Int, likeness: Int)?
    var index = oldest.flatMap { history[use: $0].previous }
    for _ in 0..<Tuning.convincingRun {
      guard let earlier = index, history.holds(use: earlier) else { break }
      let time = history[use: earlier].time
      let likeness = (0..<Tuning.convincingRun).prefix { isAlike(now - $0, time - $0) }.count
      // Or a program that is back from evaluating would follow its last step before that for ever.
      let isLaterAndSure = time > times.upperBound && likeness == Tuning.convincingRun
      if likeness > best?.likeness ?? 0, times.contains(time) || isLaterAndSure {
        best = (time, likeness)
      }
      index = history[use: earlier].previous
    }
    return best
  }

  private func isAlike(_ time: Int, _ earlier: Int) -> Bool {
    guard earlier < time, history.holds(time: earlier) else { return false }
    let (this, that) = (history[time: time], history[time: earlier])
    guard this.name == that.name, this.uses.count == that.uses.count else { return false }
    return zip(this.uses, that.uses).allSatisfy {
      let (block, other) = (history[use: $0].block, history[use: $1].block)
      return block == other || !isLive(other) || trails[block]?.birth ?? .max > earlier
    }
  }
}
