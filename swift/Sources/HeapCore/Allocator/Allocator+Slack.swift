/// The exceptions to never growing while idle memory could serve.
extension Allocator {
  /// How many new bytes may be committed for a block, even though there are idle pages.
  func spareBytes(for block: Ref<Block>, missing: Int) -> Int {
    let peak = demand.recentPeak(used: used)
    let spare = max(0, peak + slack(over: peak, block.arena.backing) - counters.held)
    return missing > spare && maySettle(growingBy: missing, forBlock: block.size, peak: peak)
      ? missing : spare
  }

  func noteRemapped(_ bytes: Int, under block: Ref<Block>) {
    guard traits.ordering == .streams, block.arena.backing == .resident else { return }
    let giant = isGiant(block.size) ? block.size : nil
    churn.note(remapped: bytes, underGiant: giant, atClock: repetition.clock)
  }

  private func slack(over peak: Int, _ backing: Backing) -> Int {
    // Spilled pages are cheap to keep and dear to replace.
    if backing == .spill { return peak / 8 }
    guard traits.ordering == .streams else { return 0 }
    // On a GPU a little saves many moves. Without room for a part page each, small and large
    // requests that take turns would pass one page to and fro.
    let hasSmallBlocks = arenas.contains { !$0.isLarge }
    let earned = churn.slack(over: peak, atClock: repetition.clock)
    return max(peak / 128, hasSmallBlocks ? 2 * traits.pageSize : 0, earned)
  }

  /// A fixed step would have the same pages moved, or the same heaps released and made, for ever.
  /// Once that is seen, it may grow a little instead.
  func maySettle(growingBy bytes: Int, forBlock size: Int, peak: Int) -> Bool {
    guard repetition.noteShortage(size: size, used: used, stepLengths: peak / 2...peak * 16) else {
      return false
    }
    // With aliases it mostly settles by itself, and `Churn` sees to the rest.
    let allowance = max(32.mebibytes, traits.ordering == .streams ? 0 : peak / 32)
    return counters.held + bytes <= peak + allowance
  }
}
