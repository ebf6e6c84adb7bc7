/// Keeps the cost of asking about blocks in flight from growing with their number.
///
/// Work mostly finishes in order, so a look stops after a few blocks that are still busy. Now and
/// then one goes through them all, in case those are held up for reasons of their own.
struct Polling {
  private var saved = 0

  /// After how many busy blocks this look should stop.
  mutating func patience(among count: Int) -> Int {
    saved += Tuning.busyBlocksPerLook
    guard saved >= count else { return Tuning.busyBlocksPerLook }
    saved = 0
    return count
  }
}
