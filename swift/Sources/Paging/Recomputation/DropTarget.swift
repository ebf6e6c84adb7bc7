import HeapCore

/// How much may be live before values are dropped.
///
/// A job whose weights and state alone pass the limit pages that much whatever is dropped. Aiming
/// at the limit would then drop each value again as soon as it had been replayed.
struct DropTarget {
  /// The most that was live between the last two passes, when nothing could be dropped.
  private var undroppable = 0
  private var hasBegunPass = false

  mutating func note(live: Int, recipes: Int) {
    hasBegunPass = hasBegunPass || recipes >= Tuning.fewestRecipesInPass
    guard recipes == 0 else { return }
    undroppable = exchange(&hasBegunPass, with: false) ? live : max(undroppable, live)
  }

  func pagesAnyway(under limit: Int) -> Bool { undroppable > limit }

  func bytes(under limit: Int) -> Int {
    pagesAnyway(under: limit)
      ? undroppable + limit / Tuning.replayRoomDivisor
      : limit - limit / Tuning.recomputeMarginDivisor
  }
}
