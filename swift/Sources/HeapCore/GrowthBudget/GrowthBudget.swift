/// Decides whether to hold more memory, or to make do with what is held.
///
/// The question is one of rent or buy. Making do has a rent: pages moved, heaps made again, or a
/// GPU left idle. The device states those costs. Rent beyond a small share of the program's work is
/// debt, and debt buys slack: leave to hold more than the peak. The limits come before any of this.
struct GrowthBudget: ~Copyable {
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
  private let hasPlainBuffers: Bool

  init(traits: DeviceTraits, hasAliases: Bool) {
    (costs, pageSize, self.hasAliases) = (traits.costs, traits.pageSize, hasAliases)
    hasPlainBuffers = traits.oneBlockPerHeap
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
    var needed = max(peak.bytes, store.used - ledger.counts.inFlight + size)
    // A plain buffer may be twice its request, and that excess is no need.
    if hasPlainBuffers {
      needed = min(needed, max(ledger.counts.peakLive, ledger.counts.live + size))
    }
    let slack = min(slack(over: needed, store, ledger), mostHeapSlack(over: needed))
    return ledger.counts.held - empty + size <= needed + slack
  }

  /// Whether the same sizes will be back, so that even a heap too small for now will serve again.
  var expectsSameSizes: Bool { peak.isOfFixedStep }

  /// How many bytes may be in flight before requests wait for them.
  var flightAllowance: Int {
    max(Tuning.freeFlight.bytes, peak.bytes / Tuning.freeFlight.divisor)
  }

  /// How many bytes the open batch of work may keep in flight before it should be committed.
  var batchBytes: Int { max(Tuning.smallestBatch.bytes, peak.bytes / Tuning.smallestBatch.divisor) }

  /// Whether enough has been asked for, since this last said so, to crowd a device of that size.
  mutating func takeFullBatch(of size: Int, _ ledger: borrowing Ledger) -> Bool {
    let allocated = ledger.counts.allocatedBytes
    guard allocated &- atFullBatch > size / Tuning.fullBatchDivisor else { return false }
    atFullBatch = allocated
    return true
  }

  /// Whether the GPU has done enough work to stand idle once more. If not, a request grows.
  mutating func affordsFlush(_ ledger: borrowing Ledger) -> Bool {
    // Only a freed block is sure to have been worked on.
    let counts = ledger.counts
    let earned =
      work(operations: counts.frees, bytes: counts.allocatedBytes &- counts.live)
      / Tuning.workPerIdle
    idleSpent = max(idleSpent, earned - Tuning.mostSavedFlushes * costs.flush)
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
      counts.cached >= max(Tuning.fewestGaps.bytes, counts.held / Tuning.fewestGaps.divisor)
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
    now - max(lastProcessGrowth, idleWatch.lastActive) < Tuning.closeWatch
      ? processWatch.interval : unlimited
  }

  /// The program has shrunk, so its earlier peak excuses nothing.
  mutating func forgetProcessPeak(held: Int) { processWatch = ProcessWatch(held: held) }

  /// The most that may be held before idle memory has to serve.
  private mutating func ceiling(
    _ backing: Backing, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    let peak = max(peak.bytes, store.used - ledger.counts.inFlight)
    return peak
      + (backing == .spill ? peak / Tuning.spilledSlackDivisor : slack(over: peak, store, ledger))
  }

  private mutating func slack(
    over peak: Int, _ store: borrowing BlockStore, _ ledger: borrowing Ledger
  ) -> Int {
    let bought = boughtSlack(over: peak, ledger)
    if hasAliases {
      // Without a part page each, small and large requests by turns would pass one to and fro.
      let partPages = store.arenas.contains { !$0.kind.isLarge } ? 2 * pageSize : 0
      return max(bought, peak / Tuning.aliasedSlackDivisor, partPages)
    }
    guard self.peak.isOfFixedStep else { return bought }
    return max(bought, Tuning.fixedStepSlack.bytes, peak / Tuning.fixedStepSlack.divisor)
  }

  private func mostHeapSlack(over bytes: Int) -> Int {
    let divisor = Tuning.mostHeapSlackDivisor
    guard peak.isOfFixedStep else { return bytes / divisor.varying }
    return max(bytes / divisor.fixed, Tuning.fixedStepSlack.bytes)
  }

  private mutating func boughtSlack(over peak: Int, _ ledger: borrowing Ledger) -> Int {
    pay(0, ledger)
    let worth = min(debt / (Tuning.passesPerSlack * costs.mebibyte / 1024), unlimited >> 10)
      .kibibytes
    let grace = hasAliases ? peak / Tuning.graceDivisor : 0
    return max(0, min(worth - grace, peak / Tuning.mostSlackDivisor))
  }

  private mutating func pay(_ rent: Int, _ ledger: borrowing Ledger) {
    let work = work(operations: ledger.counts.allocations, bytes: ledger.counts.allocatedBytes)
    debt = min(
      max(0, debt - max(0, work &- creditedWork) / Tuning.workPerFreeRent) + rent, unlimited)
    creditedWork = work
  }

  /// In nanoseconds.
  private func work(operations: Int, bytes: Int) -> Int {
    operations &* costs.operation &+ (bytes >> 20) &* costs.mebibyte
  }
}
