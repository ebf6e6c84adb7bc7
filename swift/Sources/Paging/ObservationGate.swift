/// Says when observing a job is a waste, as it has fitted and stopped growing.
struct ObservationGate {
  private var peak = 0
  private var quietOperators = 0

  var shouldStop: Bool { quietOperators >= Tuning.quietOperators }

  mutating func countOperator() { quietOperators += 1 }

  mutating func note(live: Int, isPaging: Bool) {
    let hasGrown = live > peak + peak / Tuning.growthDivisor
    if hasGrown { peak = live }
    if hasGrown || isPaging { quietOperators = 0 }
  }

  /// Returns the live bytes past which observing should begin again.
  mutating func stop(live: Int) -> Int {
    (peak, quietOperators) = (max(peak, live), 0)
    return peak + 2 * peak / Tuning.growthDivisor
  }
}
