/// How much memory the program has needed lately, which is how much is worth keeping.
struct Demand {
  /// The most bytes in use since the cache last shrank.
  private var peak = 0
  /// The same since the background thread last looked.
  private var peakSinceLook = 0

  @inline(__always)
  mutating func note(_ used: Int) { peakSinceLook = max(peakSinceLook, used) }

  mutating func look(used: Int) -> Int {
    defer { peakSinceLook = used }
    peak = max(peak, peakSinceLook)
    return peakSinceLook
  }

  mutating func forget(used: Int) { (peak, peakSinceLook) = (used, used) }

  func recentPeak(used: Int) -> Int { max(peak, peakSinceLook, used) }
}
