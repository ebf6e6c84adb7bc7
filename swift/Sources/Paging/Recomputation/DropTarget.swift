import HeapCore

/// How much may be live before values are dropped.
///
/// A job whose weights and state alone pass the limit pages that much whatever is dropped. Aiming
/// at the limit would then drop each value again as soon as it had been replayed.
struct DropTarget {
  /// The most that was live in the last two gaps between passes, when nothing could be dropped.
  private var peaks = (earlier: 0, latest: 0)
  private var liveAtStart = 0
  /// Since there were none.
  private var mostRecipes = 0

  /// A peak that came only once, as in loading a model, need not come again.
  private var undroppable: Int { max(liveAtStart, min(peaks.earlier, peaks.latest)) }

  mutating func note(live: Int, recipes: Int) {
    if mostRecipes == 0 { liveAtStart = live }
    mostRecipes = max(mostRecipes, recipes)
    guard recipes == 0 else { return }
    if exchange(&mostRecipes, with: 0) >= Tuning.fewestRecipesInPass { peaks = (peaks.latest, 0) }
    peaks.latest = max(peaks.latest, live)
  }

  func pagesAnyway(under limit: Int) -> Bool { undroppable > limit }

  func bytes(under limit: Int) -> Int {
    pagesAnyway(under: limit)
      ? undroppable + limit / Tuning.replayRoomDivisor
      : limit - limit / Tuning.recomputeMarginDivisor
  }
}
