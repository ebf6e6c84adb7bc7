/// Says when watching a job is a waste, as it has fitted and stopped growing, and when it is not.
struct Vigil {
  /// Watching this many operators costs a few milliseconds.
  private static var patience: Int { 4096 }
  /// A rise of this part of the peak is growth.
  private static var growthDivisor: Int { 16 }
  /// Watching may begin inside an operator, whose own then look like the program's. None has this
  /// many.
  private static var wariness: Int { 64 }

  private var peak = 0
  private var quietOperators = 0
  private var waryOperators = 0

  var isOver: Bool { quietOperators >= Self.patience }
  /// Meanwhile nothing may move.
  var isWary: Bool { waryOperators > 0 }

  mutating func countOperator() {
    quietOperators += 1
    waryOperators = max(0, waryOperators - 1)
  }

  mutating func note(live: Int, isPaging: Bool) {
    let hasGrown = live > peak + peak / Self.growthDivisor
    if hasGrown { peak = live }
    if hasGrown || isPaging { quietOperators = 0 }
  }

  mutating func goOn() { quietOperators = 0 }

  /// Returns the live bytes past which watching should begin again.
  mutating func rest(live: Int) -> Int {
    peak = max(peak, live)
    (quietOperators, waryOperators) = (0, Self.wariness)
    return peak + 2 * peak / Self.growthDivisor
  }
}
