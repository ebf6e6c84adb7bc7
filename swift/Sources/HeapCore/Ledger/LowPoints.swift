import CSystem

/// How live memory came to be where it is.
enum Trend: Equatable {
  /// It has not been creeping up.
  case peak
  /// Its low points have risen steadily, while much else came and went.
  case leak(from: Int, to: Int, requests: Int)
  /// It has risen steadily, in what may be one step or many.
  case climb(from: Int, to: Int, requests: Int)
}

/// Remembers when live memory was last at each level, which tells a leak from a peak.
///
/// The levels that it has never since gone below are its low points. Time is counted in requests.
struct LowPoints: ~Copyable {
  private struct Visit {
    var live: Int
    /// Counts from 1, so that 0 is never.
    var time: Int
    var allocatedBytes: Int
    /// The two longest gaps between visits. What has happened twice is the program's step.
    var longestGap: Int
    var period: Int
  }

  /// Levels are under 1% apart, up to 256 TiB.
  private static var bitsForEachOctave: Int { 7 }
  private static var levelCount: Int { 32 << bitsForEachOctave }

  private let visits = zeroed(Visit.self, count: levelCount)

  deinit { free(visits) }

  /// Before a request, which is where the low points are.
  @inline(__always)
  func note(_ counts: borrowing Stats) {
    let units = max(0, counts.live) &>> 10 &+ 1 << Self.bitsForEachOctave
    let octave = units.log2 &- Self.bitsForEachOctave
    let level = (octave &- 1) &<< Self.bitsForEachOctave &+ units &>> octave
    guard let visit = visits?.advanced(by: min(level, Self.levelCount - 1)) else { return }
    let (last, time) = (visit.pointee, counts.allocations &+ 1)
    let gap = last.time == 0 ? 0 : time &- last.time
    visit.pointee = Visit(
      live: counts.live, time: time, allocatedBytes: counts.allocatedBytes,
      longestGap: max(last.longestGap, gap),
      period: max(last.period, min(last.longestGap, gap)))
  }

  /// A rise of less than `shortfall` is not why memory is short.
  func trend(shortfall: Int) -> Trend {
    var lows: [Visit] = []
    for visit in UnsafeBufferPointer(start: visits, count: visits == nil ? 0 : Self.levelCount)
    where visit.time > lows.last?.time ?? 0 {
      lows.append(visit)
    }
    guard let now = lows.last,
      let start = lows.indices.first(where: { Self.risesSteadily(lows[$0...]) }),
      case (let from, let rise) = (lows[start], now.live - lows[start].live),
      rise >= max(shortfall, now.live / Tuning.notableRiseDivisor)
    else { return .peak }
    let requests = now.time - from.time
    let isOneStep = lows.contains { requests <= 2 * $0.period }
    let churn = (now.allocatedBytes &- from.allocatedBytes) / Tuning.churnOfManySteps
    switch (isOneStep, churn >= rise) {
    case (true, false): return .peak
    case (false, true):
      let to = Self.low(ofSpan: Tuning.steadySpans - 1, lows[start...])
      return .leak(from: from.live, to: to, requests: requests)
    default: return .climb(from: from.live, to: now.live, requests: requests)
    }
  }

  private static func risesSteadily(_ lows: ArraySlice<Visit>) -> Bool {
    let spans = Tuning.steadySpans
    let least = max(1, (low(ofSpan: spans - 1, lows) - low(ofSpan: 0, lows)) / (spans - 1) / 3)
    return (1..<spans).allSatisfy { low(ofSpan: $0, lows) - low(ofSpan: $0 - 1, lows) >= least }
  }

  /// The least that was live from the start of that span on.
  private static func low(ofSpan span: Int, _ lows: ArraySlice<Visit>) -> Int {
    var (first, last) = (lows.startIndex, lows.endIndex - 1)
    let start = lows[first].time + (lows[last].time - lows[first].time) * span / Tuning.steadySpans
    while first < last {
      let middle = (first + last) / 2
      if lows[middle].time < start { first = middle + 1 } else { last = middle }
    }
    return lows[first].live
  }
}
