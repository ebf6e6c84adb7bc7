/// Keeps memory that a block never writes out of RAM, and dense blocks on huge pages.
///
/// Unless a request says that its block will be filled, new pages stand trial. A program that has
/// written densely gets huge pages on trust, and loses them if they stay blank. Otherwise they start
/// small, and become huge as soon as one is full: the background thread looks while the block is
/// being written. Times are in nanoseconds.
struct Footprint: ~Copyable {
  private static var placeBits: Int { 15 }

  private let device: any DemandPaging
  private let pageSize: Int
  private var history = DensityHistory()
  /// Oldest first.
  private let trials: UnsafeMutablePointer<Trial>
  private var count = 0
  private var requests = 0
  /// A bit for the hash of each address and size. A loop repeats those, and is then left alone.
  private let places: UnsafeMutablePointer<UInt64>
  private var lastLook = 0
  private var lastNews = 0
  private var nextLate = 0
  private var lastFaults = 0

  init(device: any DemandPaging) {
    self.device = device
    pageSize = device.traits.pageSize
    trials = .allocate(capacity: Tuning.mostTrials)
    places = .allocate(capacity: 1 << Self.placeBits / 64)
    places.initialize(repeating: 0, count: 1 << Self.placeBits / 64)
  }

  deinit {
    trials.deallocate()
    places.deallocate()
  }

  /// The cache has shrunk, so no place is known to be a loop's.
  mutating func startOver() { places.update(repeating: 0, count: 1 << Self.placeBits / 64) }

  // MARK: Requests

  /// Readies the pages of a block that is about to be handed out. True if the background thread
  /// should look at once.
  @inline(never)
  mutating func prepare(
    _ block: Ref<Block>, isDense: Bool, hasNewPages: Bool, _ store: borrowing BlockStore,
    _ ledger: inout Ledger
  ) -> Bool {
    let isNewPlace = block.size >= pageSize && notePlace(of: block)
    guard isNewPlace || hasNewPages, block.arena.backing == .resident, block.arena.lane.pool == 0
    else { return false }
    review(store)
    requests += 1
    let isSuspect = !isDense && history.suspects(blockOf: block.size, used: store.used)
    let isRenewed = isNewPlace && renewPages(under: block, isSuspect: isSuspect, &ledger)
    guard isRenewed || hasNewPages else { return false }
    guard !isDense else {
      acquit(block)
      return false
    }
    let bytes = longestUntouchedRun(in: block.extent)
    guard bytes.length > 0 else { return false }
    let pages = block.heap.extent(block.heap.pageSpan(under: bytes.range))
    let isTrusted = history.trusts(pages.length, inBlockOf: block.size, used: store.used)
    device.setSmall(!isTrusted, pages: pages)
    add(
      Trial(
        pages: pages, bytes: bytes, blockSize: block.size, number: requests,
        stage: isTrusted ? .trusted : .doubted))
    return isWatched(trials[count - 1])
  }

  /// A request shows that the program has moved on, so what it has begun to write is finished.
  private mutating func review(_ store: borrowing BlockStore) {
    for index in (0..<count).reversed() {
      guard requests - trials[index].number < Tuning.chanceToWrite.requests else { break }
      guard trials[index].unwritten == nil, let sample = examine(index, store) else { continue }
      if sample.reached > 0 || requests - trials[index].number == Tuning.chanceToWrite.requests - 1
      {
        judge(index, by: sample)
      }
    }
  }

  /// True the first time.
  private func notePlace(of block: Ref<Block>) -> Bool {
    let mixed =
      (block.address &* 0x9E37_79B9_7F4A_7C15 &+ UInt(block.size)) &* 0xBF58_476D_1CE4_E5B9
    let place = Int(mixed >> UInt(64 - Self.placeBits))
    let bit = UInt64(1) << (place & 63)
    let earlier = places[place >> 6]
    places[place >> 6] = earlier | bit
    return earlier & bit == 0
  }

  /// Cached pages would stay in RAM under a sparse block, and small ones would slow a dense one.
  /// True if some page is now untouched for either reason.
  private func renewPages(under block: Ref<Block>, isSuspect: Bool, _ ledger: inout Ledger) -> Bool
  {
    guard isSuspect || device.hasSmallPages else { return false }
    let whole = block.wholePages
    var (start, isAnyUnfit) = (whole.lowerBound, false)
    for offset in stride(from: whole.lowerBound, through: whole.upperBound, by: pageSize) {
      let page = block.heap.extent(offset..<offset + pageSize)
      if offset < whole.upperBound, isSuspect || device.isSmall(page: page.start) {
        isAnyUnfit = true
        if device.touchedBytes(in: page) > 0 { continue }
      }
      if start < offset {
        ledger.countDeviceCall()
        device.renew(block.heap.extent(start..<offset))
      }
      start = offset + pageSize
    }
    return isAnyUnfit
  }

  /// Of the bytes whose pages are wholly untouched.
  private func longestUntouchedRun(in bytes: Extent) -> Extent {
    var (longest, start) = (0..<0, bytes.offset.roundedDown(to: pageSize))
    for offset in stride(from: start, to: bytes.range.upperBound, by: pageSize) {
      let page = Extent(heap: bytes.heap, offset: offset, length: pageSize)
      if device.touchedBytes(in: page) > 0 {
        start = offset + pageSize
      } else if offset + pageSize - start > longest.count {
        longest = start..<offset + pageSize
      }
    }
    return bytes.part(longest)
  }

  // MARK: The background thread

  /// One look. Returns how soon it wants another.
  mutating func look(at now: Int, _ store: borrowing BlockStore) -> Int {
    var isAnyWatched = false
    for index in (0..<count).reversed() where trials[index].unwritten == nil {
      if trials[index].firstSeen == nil {
        trials[index].firstSeen = now
        if isWatched(trials[index]) { lastNews = now }
      }
      let age = now - (trials[index].firstSeen ?? now)
      guard isWatched(trials[index]) || age >= Tuning.chanceToWrite.time,
        let sample = examine(index, store)
      else { continue }
      isAnyWatched = isAnyWatched || isWatched(trials[index])
      if age >= Tuning.chanceToWrite.time {
        judge(index, by: sample)
      } else if trials[index].stage == .trusted {
        // A page that is being filled looks blank too, but not twice.
        let isBlank = sample.reached >= 2 * pageSize && sample.written < sample.reached / 2
        let isLate = sample.reached == 0 && age >= Tuning.longestTrust
        if isBlank && trials[index].lookedBlank || isLate {
          if isBlank { lastNews = now }
          withdrawTrust(index, sample)
        } else {
          trials[index].lookedBlank = isBlank
        }
      }
    }
    for _ in 0..<min((now - lastLook) / Tuning.lateLooks.time, Tuning.lateLooks.most, count) {
      guard count > 0 else { break }
      nextLate = (nextLate + 1) % count
      guard trials[nextLate].unwritten != nil else { continue }
      let (stage, isLarge) = (trials[nextLate].stage, isWatched(trials[nextLate]))
      isAnyWatched = isAnyWatched || isLarge
      // The program may be filling one block after another that it made beforehand.
      let hasChanged = examine(nextLate, store) == nil || trials[nextLate].stage != stage
      if hasChanged && isLarge { lastNews = now }
    }
    lastLook = now
    return isAnyWatched ? max(Tuning.shortestTrialLook, (now - lastNews) / 4) : unlimited
  }

  /// Whether the process can have taken more RAM since this was last asked.
  mutating func hasFaulted() -> Bool {
    exchange(&lastFaults, with: device.activity.faults) != lastFaults
  }

  private func isWatched(_ trial: Trial) -> Bool {
    trial.stage != .proven && trial.pages.length >= Tuning.fewestWatchedPages * pageSize
  }

  // MARK: Verdicts

  /// Promotes a trial that proves dense. Nil if the trial has ended.
  private mutating func examine(_ index: Int, _ store: borrowing BlockStore) -> Trial.Sample? {
    let trial = trials[index]
    let heap = store.allHeaps.first { $0.memory.base == trial.pages.heap.base }
    guard let heap, heap.memory.backing == .resident,
      trial.pages.range.upperBound <= heap.memory.size,
      heap.covers(offset: trial.pages.offset, size: trial.pages.length)
    else {
      remove(index)
      return nil
    }
    let sample = trial.sample(on: device, pageSize: pageSize)
    let isComplete = sample.allWritten >= trial.pages.length / 4 * 3
    if trial.stage != .proven,
      isComplete || sample.hasFullPage && sample.written > sample.reached / 2
    {
      if trial.stage == .doubted { device.setSmall(false, pages: trial.pages) }
      history.noteDense(blockOf: trial.blockSize, isCertain: trial.stage == .doubted)
      trials[index].stage = .proven
    }
    guard isComplete else { return sample }
    history.noteUnwritten(-(trial.unwritten ?? 0), inBlockOf: trial.blockSize)
    remove(index)
    return nil
  }

  /// The block has had its chance, and is not dense.
  private mutating func judge(_ index: Int, by sample: Trial.Sample) {
    var unwritten = trials[index].pages.length - sample.allWritten
    if trials[index].stage == .trusted {
      unwritten = trials[index].pages.length - sample.allReached
      guard withdrawTrust(index, sample) else { return }
    }
    trials[index].unwritten = unwritten
    history.noteUnwritten(unwritten, inBlockOf: trials[index].blockSize)
  }

  /// False if no page is left to try, which ends the trial.
  @discardableResult
  private mutating func withdrawTrust(_ index: Int, _ sample: Trial.Sample) -> Bool {
    let trial = trials[index]
    history.noteBlank(sample.allReached - sample.allWritten)
    if sample.allReached < trial.pages.length {
      // In this order, as a page that is touched while it is huge would look dense.
      device.setSmall(true, pages: trial.pages)
      let rest = longestUntouchedRun(in: trial.bytes)
      (trials[index].stage, trials[index].bytes) = (.doubted, rest)
      if rest.length > 0 { return true }
      device.setSmall(false, pages: trial.pages)
    }
    remove(index)
    return false
  }

  private mutating func acquit(_ block: Ref<Block>) {
    history.noteDense(blockOf: block.size, isCertain: false)
    guard case let whole = block.wholePages, !whole.isEmpty else { return }
    removeTrials(in: block.heap.extent(whole))
    device.setSmall(false, pages: block.heap.extent(whole))
  }

  private mutating func removeTrials(in pages: Extent) {
    for index in (0..<count).reversed() {
      let old = trials[index].pages
      if old.holds(pages.start) || pages.holds(old.start) { remove(index) }
    }
  }

  private mutating func add(_ trial: Trial) {
    removeTrials(in: trial.pages)
    if count == Tuning.mostTrials { remove(0) }
    (trials + count).initialize(to: trial)
    count += 1
  }

  private mutating func remove(_ index: Int) {
    count -= 1
    (trials + index).moveInitialize(from: trials + index + 1, count: count - index)
  }
}
