import HeapCore

/// Keeps room on a GPU for temporaries, however much is pinned.
///
/// A pinned weight on the host is read across the link a few times a step. A temporary there is
/// written across it too, and then read over and over. So once a job has met its limit, lasting
/// blocks are pinned on the host when the GPU has only that room left.
struct Headroom {
  /// Of pinned blocks, by their size.
  private var counts = IntMap<Int, (live: Int, freed: Int)>()
  /// The most bytes that one operator has used.
  private var largestOperator = 0

  mutating func noteOperator(using bytes: Int) { largestOperator = max(largestOperator, bytes) }

  mutating func notePin(of size: Int) {
    // Shapes that vary bring new sizes for ever.
    if counts.count >= Tuning.mostPinnedSizes { counts = IntMap() }
    let (live, freed) = counts[size] ?? (0, 0)
    counts[size] = (live + 1, freed)
  }

  mutating func noteFree(of size: Int) {
    guard let (live, freed) = counts[size] else { return }
    counts[size] = (max(0, live - 1), freed + 1)
  }

  /// Whether blocks of this size pile up, as a model's weights do.
  func isLasting(_ size: Int) -> Bool {
    counts[size].map { $0.live >= Tuning.fewestLastingBlocks && $0.live > $0.freed } ?? false
  }

  /// The most that pinned blocks may take of `room`.
  func mostPinned(of room: Int, hasSeenStep: Bool) -> Int {
    let least = hasSeenStep ? 0 : room / Tuning.firstHeadroomDivisor
    return room - min(max(least, 2 * largestOperator), room / Tuning.mostHeadroomDivisor)
  }
}
