/// Decides whether to hold more memory, or to make do with what is held.
struct GrowthBudget: ~Copyable {
  private var demand = Demand()
  private var repetition = Repetition()
  private var churn = Churn()
  private var idleWatch = IdleWatch()
  private let pageSize: Int
  private let hasAliases: Bool

  init(traits: DeviceTraits, hasAliases: Bool) {
    pageSize = traits.pageSize
    self.hasAliases = hasAliases
  }

  @inline(__always)
  mutating func note(used: Int, allocated: Int) {
    demand.note(used)
    repetition.clock &+= allocated
  }

  mutating func forget(used: Int) {
    demand.forget(used: used)
    churn = Churn()
  }

  /// The addresses that a block takes, with its headroom.
  @inline(__always)
  func span(ofBlock size: Int, used: Int) -> Int {
    churn.hasGrowingGiant && isGiant(size, used: used) ? 2 << (size - 1).log2 : size
  }

  /// How many new bytes may be committed for a block, even though there are idle pages.
  mutating func allowance(
    wanted: Int, for request: Request, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    let (peak, held) = (demand.recentPeak(used: store.used), ledger.counts.held)
    let spare = max(0, peak + slack(over: peak, request.kind.backing, store) - held)
    return wanted > spare && maySettle(at: held + wanted, request, used: store.used, peak: peak)
      ? wanted : spare
  }

  /// Whether a heap may be added while empty ones are kept.
  mutating func mayAddHeap(
    of size: Int, for request: Request, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Bool {
    let peak = demand.recentPeak(used: store.used + request.size)
    return maySettle(at: ledger.counts.held + size, request, used: store.used, peak: peak)
  }

  mutating func payForMoving(
    _ bytes: Int, under request: Request, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) {
    guard hasAliases, request.kind.backing == .resident else { return }
    let giant = isGiant(request.size, used: store.used) ? request.size : nil
    churn.note(remapped: bytes, underGiant: giant, atClock: repetition.clock)
  }

  /// One look by the background thread: how many cached bytes should go back.
  mutating func surplus(at now: Int, patience wait: Int?, used: Int, _ stats: Stats) -> Int {
    idleWatch.surplus(at: now, wait: wait, needed: demand.look(used: used), used: used, stats)
  }

  mutating func noteSurplusReleased(_ bytes: Int, held: Int) { idleWatch.note(bytes, held: held) }

  private func slack(over peak: Int, _ backing: Backing, _ store: borrowing BlockStore) -> Int {
    // Spilled pages are cheap to keep and dear to replace.
    if backing == .spill { return peak / 8 }
    guard hasAliases else { return 0 }
    // On a GPU a little saves many moves. Without room for a part page each, small and large
    // requests that take turns would pass one page to and fro.
    let hasSmallBlocks = store.arenas.contains { !$0.kind.isLarge }
    let earned = churn.slack(over: peak, atClock: repetition.clock)
    return max(peak / 128, hasSmallBlocks ? 2 * pageSize : 0, earned)
  }

  /// A fixed step would have the same pages moved, or the same heaps released and made, for ever.
  /// Once that is seen, it may grow a little instead.
  private mutating func maySettle(at held: Int, _ request: Request, used: Int, peak: Int) -> Bool {
    repetition.noteShortage(size: request.size, used: used, stepLengths: peak / 2...peak * 16)
      && held <= peak + max(32.mebibytes, hasAliases ? 0 : peak / 32)
  }

  /// Whether spare blocks of this size would be too much slack. It must dwarf a part page too.
  @inline(never)
  private func isGiant(_ size: Int, used: Int) -> Bool {
    size >= max(4 * pageSize, demand.recentPeak(used: used) / 4)
  }
}
