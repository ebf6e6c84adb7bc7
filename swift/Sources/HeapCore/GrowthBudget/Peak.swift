/// The most that the program has needed at once, and whether it keeps coming back to just that.
struct Peak {
  private(set) var bytes: Int
  private var returns = 0
  /// In bytes allocated.
  private var lastVisit = 0

  init(_ bytes: Int = 0) { self.bytes = bytes }

  var isOfFixedStep: Bool { returns >= Tuning.fixedStepReturns }

  @inline(__always)
  mutating func note(_ needed: Int, clock: Int, within margin: Int) {
    if needed > bytes {
      (bytes, returns, lastVisit) = (needed, 0, clock)
    } else if needed &+ margin >= bytes && clock &- lastVisit >= bytes / 2 {
      // Any sooner, it is still the same step.
      (returns, lastVisit) = (returns &+ 1, clock)
    }
  }
}
