import HeapCore

/// Says when observing a job is a waste: it is far below its limit, or has fitted and stopped
/// growing.
struct ObservationGate {
  /// A job within this share of its limit is not observed. With 0, it is from its start.
  let share: Double
  /// The program's private mappings of files, which take RAM once they are written. It can be too
  /// high, as nothing tells when one ends.
  var writableBytes = 0
  private(set) var peak = 0
  private var quiet = (operators: 0, peak: 0)

  init(share: Double) { self.share = share }

  var isQuiet: Bool { quiet.operators >= Tuning.quietOperators }

  /// When observing should begin again.
  var alarm: Alarm {
    Alarm(live: peak + 2 * peak / Tuning.growthDivisor, share: share, beside: writableBytes)
  }

  mutating func countOperators(_ count: Int) { quiet.operators += count }

  mutating func note(live: Int, isPaging: Bool) {
    let hasGrown = live > peak + peak / Tuning.growthDivisor
    if hasGrown { peak = live }
    if hasGrown || isPaging { quiet = (0, 0) }
    quiet.peak = max(quiet.peak, live)
  }

  /// Ends a quiet spell. False if writing to the mappings would have taken it past the limit.
  mutating func mayStop(live: Int, limit: Int) -> Bool {
    defer { (peak, quiet) = (max(peak, live), (0, 0)) }
    return writableBytes == 0 || max(quiet.peak, live) + writableBytes <= limit
  }
}
