/// Decides whether to hold more memory, or to make do with what is held.
///
/// The question is one of rent or buy. Making do has a rent: pages moved, heaps made again, or a
/// GPU left idle. The device states those costs. Rent beyond a small share of the program's work is
/// debt, and debt buys slack: leave to hold more than the peak. The limits come before any of this.
struct GrowthBudget: ~Copyable {
  /// Rent up to one part in this many of the work is not worth any memory.
  private static var workPerFreeRent: Int { 50 }
  /// A byte of slack costs as much debt as working on it this many times.
  private static var passesPerSlack: Int { 90 }
  /// With aliases a loop pays only for its first steps. Debt worth this part of the peak is free.
  private static var graceDivisor: Int { 5 }
  /// Past half the peak, the program would be as well off with an ordinary cache.
  private static var mostSlackDivisor: Int { 2 }
  /// Whole heaps waste memory beyond their slack, so they get less. A fixed step gets the most,
  /// since with enough it stops paying rent.
  private static var mostHeapSlackDivisor: (fixed: Int, varying: Int) { (4, 8) }
  /// Where mapping is dear, this part of the peak saves most of it, and is given at once.
  private static var aliasedSlackDivisor: Int { 128 }
  /// Spilled pages are cheap to keep and dear to replace.
  private static var spilledSlackDivisor: Int { 8 }
  /// A fixed step would pay its rent for ever, however low. This much slack ends that for most.
  /// With aliases it ends by itself.
  private static var fixedStepSlack: (bytes: Int, divisor: Int) { (32.mebibytes, 32) }
  /// More than this in flight hides the places that new blocks should have.
  private static var freeFlight: (bytes: Int, divisor: Int) { (16.mebibytes, 32) }
  /// A commit takes time too, so a batch of work is ended early only if it keeps this much in flight.
  private static var smallestBatch: (bytes: Int, divisor: Int) { (2.mebibytes, 64) }
  /// Near the device's size, a batch that has asked for this part of it is ended, so that it fits.
  private static var fullBatchDivisor: Int { 16 }
  /// Saving memory may idle the GPU for one part in this many of its work, and never for more.
  private static var workPerIdle: Int { 25 }
  /// Idle time that was not spent is kept for this many flushes, so a quiet hour buys no slow minute.
  private static var mostSavedFlushes: Int { 100 }
  /// Gaps between blocks are worth a search when they may hold this much, or this part of all.
  private static var fewestGaps: (bytes: Int, divisor: Int) { (8.mebibytes, 32) }
  /// In milliseconds: a program that has been still for this long is no longer watched closely.
  private static var closeWatch: Int { 3000 }

  /// Resident bytes that were mapped at new addresses.
  private(set) var remapped = 0
  private var peak = Peak()
  private var creeping = CreepingSizes()
  private var idleWatch = IdleWatch()
  private var processWatch = ProcessWatch()
  private var isWatchingProcess = false
  /// In milliseconds.
  private var lastProcessGrowth = 0
  /// The counters as they were when gaps last went back.
  private var atGapRelease = (frees: 0, committed: 0)
  /// In nanoseconds, as of `creditedWork`.
  private var debt = 0
  private var creditedWork = 0
  /// In nanoseconds: the part of the GPU's allowance of idle time that is spent, or has lapsed.
  private var idleSpent = 0
  /// The bytes allocated when the latest full batch ended.
  private var atFullBatch = 0
  private let costs: Costs
  private let pageSize: Int
  private let hasAliases: Bool

  init(traits: DeviceTraits, hasAliases: Bool) {
    (costs, pageSize, self.hasAliases) = (traits.costs, traits.pageSize, hasAliases)
  }

  /// Call it whenever more is used.
  @inline(__always)
  mutating func note(used: Int, _ ledger: borrowing Ledger) {
    idleWatch.note(used: used)
    processWatch.note(used: used)
    peak.note(used &- ledger.counts.inFlight, clock: ledger.counts.allocatedBytes, within: pageSize)
  }

  /// The cache has shrunk, so the program earns its slack afresh.
  mutating func startOver(used: Int) {
    (peak, creeping, debt) = (Peak(used), CreepingSizes(), 0)
  }

  // MARK: Buying

  /// How many new bytes may be committed for a claimed block, even though there are idle pages.
  mutating func allowance(
    _ backing: Backing, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    max(0, ceiling(backing, store, ledger) - ledger.counts.held)
  }

  /// Whether a new heap leaves held within the peak and its slack.
  mutating func affordsHeap(
    of size: Int, replacing empty: Int, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  )
    -> Bool
  {
    let needed = max(peak.bytes, store.used - ledger.counts.inFlight + size)
    let slack = min(slack(over: needed, store, ledger), mostHeapSlack(over: needed))
    return ledger.counts.held - empty + size <= needed + slack
  }

  /// Whether the same sizes will be back, so that even a heap too small for now will serve again.
  var expectsSameSizes: Bool { peak.isOfFixedStep }

  /// How many bytes may be in flight before requests wait for them.
  var flightAllowance: Int {
    max(Self.freeFlight.bytes, peak.bytes / Self.freeFlight.divisor)
  }

  /// How many bytes the open batch of work may keep in flight before it should be committed.
  var batchBytes: Int { max(Self.smallestBatch.bytes, peak.bytes / Self.smallestBatch.divisor) }

  /// Whether enough has been asked for, since this last said so, to crowd a device of that size.
  mutating func takeFullBatch(of size: Int, _ ledger: borrowing Ledger) -> Bool {
    let allocated = ledger.counts.allocatedBytes
    guard allocated &- atFullBatch > size / Self.fullBatchDivisor else { return false }
    atFullBatch = allocated
    return true
  }

  /// Whether the GPU has done enough work to stand idle once more. If not, a request grows.
  mutating func affordsFlush(_ ledger: borrowing Ledger) -> Bool {
    // Only a freed block is sure to have been worked on.
    let counts = ledger.counts
    let earned =
      work(operations: counts.frees, bytes: counts.allocatedBytes &- counts.live) / Self.workPerIdle
    idleSpent = max(idleSpent, earned - Self.mostSavedFlushes * costs.flush)
    return idleSpent + costs.flush <= earned
  }

  /// The addresses that a block takes. Those beyond its size are headroom, which needs no memory.
  @inline(__always)
  func span(ofBlock size: Int) -> Int { creeping.includes(size) ? 2 << (size - 1).log2 : size }

  // MARK: Renting

  mutating func payForMoving(_ bytes: Int, under request: Request, _ ledger: borrowing Ledger) {
    guard request.kind.backing == .resident else { return }
    pay(bytes / pageSize * costs.move, ledger)
    remapped &+= bytes
    // Headroom under a single page would be mostly part pages, which do need memory.
    guard hasAliases, request.size >= 2 * pageSize else { return }
    // Headroom may be cure enough, so part of the debt is forgiven.
    if creeping.noteMove(under: request.size) { debt /= 2 }
  }

  mutating func payForReleasingHeaps(of bytes: Int, _ ledger: borrowing Ledger) {
    pay(bytes / 1.mebibytes * costs.move, ledger)
  }

  mutating func payForFlush(_ ledger: borrowing Ledger) {
    pay(costs.flush, ledger)
    idleSpent &+= costs.flush
  }

  // MARK: Giving back

  /// One look by the background thread: how many cached bytes should go back.
  mutating func surplus(at now: Int, wait: Int?, used: Int, _ stats: Stats) -> Int {
    idleWatch.surplus(at: now, wait: wait, used: used, stats)
  }

  mutating func noteSurplusReleased(_ bytes: Int, held: Int) {
    idleWatch.noteReleased(bytes, held: held)
  }

  /// Call it as they are released.
  mutating func hasGapsWorthReleasing(_ ledger: borrowing Ledger) -> Bool {
    let counts = ledger.counts
    guard counts.frees != atGapRelease.frees,
      counts.cached >= max(Self.fewestGaps.bytes, counts.held / Self.fewestGaps.divisor)
    else { return false }
    atGapRelease = (counts.frees, counts.committed)
    return true
  }

  func hasGrownSinceReleasingGaps(_ ledger: borrowing Ledger) -> Bool {
    ledger.counts.committed != atGapRelease.committed
  }

  // MARK: Giving way to the rest of the process

  /// Whether so much is held that a cache could matter.
  mutating func watchesProcess(held: Int) -> Bool {
    isWatchingProcess = held > processWatch.leeway
    return isWatchingProcess
  }

  /// True if that has just begun.
  mutating func beginWatchingProcess(held: Int) -> Bool {
    !isWatchingProcess && watchesProcess(held: held)
  }

  mutating func hasProcessGrown(to size: Int, at now: Int) -> Bool {
    guard processWatch.hasGrown(to: size) else { return false }
    lastProcessGrowth = now
    return true
  }

  /// How many cached bytes should go back, so that the process's peak is only what it needs.
  mutating func surplus(inProcessOf size: Int, used: Int, _ ledger: borrowing Ledger) -> Int {
    processWatch.surplus(process: size, held: ledger.counts.held, used: used, pageSize: pageSize)
  }

  mutating func noteProcessShrunk(by bytes: Int) { processWatch.noteReleased(bytes) }

  /// In nanoseconds from now.
  func nextLookAtProcess(at now: Int) -> Int {
    now - max(lastProcessGrowth, idleWatch.lastActive) < Self.closeWatch
      ? processWatch.interval : unlimited
  }

  /// The program has shrunk, so its earlier peak excuses nothing.
  mutating func forgetProcessPeak() { processWatch = ProcessWatch() }

  /// The most that may be held before idle memory has to serve.
  private mutating func ceiling(
    _ backing: Backing, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    let peak = max(peak.bytes, store.used - ledger.counts.inFlight)
    return peak
      + (backing == .spill ? peak / Self.spilledSlackDivisor : slack(over: peak, store, ledger))
  }

  private mutating func slack(
    over peak: Int, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    let bought = boughtSlack(over: peak, ledger)
    if hasAliases {
      // Without a part page each, small and large requests by turns would pass one to and fro.
      let partPages = store.arenas.contains { !$0.kind.isLarge } ? 2 * pageSize : 0
      return max(bought, peak / Self.aliasedSlackDivisor, partPages)
    }
    guard self.peak.isOfFixedStep else { return bought }
    return max(bought, Self.fixedStepSlack.bytes, peak / Self.fixedStepSlack.divisor)
  }

  private func mostHeapSlack(over bytes: Int) -> Int {
    let divisor = Self.mostHeapSlackDivisor
    guard peak.isOfFixedStep else { return bytes / divisor.varying }
    return max(bytes / divisor.fixed, Self.fixedStepSlack.bytes)
  }

  private mutating func boughtSlack(over peak: Int, _ ledger: borrowing Ledger) -> Int {
    pay(0, ledger)
    let worth = min(debt / (Self.passesPerSlack * costs.mebibyte / 1024), unlimited >> 10).kibibytes
    let grace = hasAliases ? peak / Self.graceDivisor : 0
    return max(0, min(worth - grace, peak / Self.mostSlackDivisor))
  }

  private mutating func pay(_ rent: Int, _ ledger: borrowing Ledger) {
    let work = work(operations: ledger.counts.allocations, bytes: ledger.counts.allocatedBytes)
    debt = min(max(0, debt - max(0, work &- creditedWork) / Self.workPerFreeRent) + rent, unlimited)
    creditedWork = work
  }

  /// In nanoseconds.
  private func work(operations: Int, bytes: Int) -> Int {
    operations &* costs.operation &+ (bytes >> 20) &* costs.mebibyte
  }
}
