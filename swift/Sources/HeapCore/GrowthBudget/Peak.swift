/// The most that the program has needed at once, and whether it keeps coming back to just that.
struct Peak {
  private(set) var bytes: Int
  private var returns = 0
  /// In bytes allocated.
  private var lastVisit = 0

  init(_ bytes: Int = 0) { self.bytes = bytes }

  /// Shapes that vary hardly ever come back within a page of their peak, let alone twice.
  var isOfFixedStep: Bool { returns >= 2 }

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
