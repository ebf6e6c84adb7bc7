import HeapCore

/// All that a pager's lock guards. It keeps the planner in step with the allocator and the client.
struct PagerState {
  private unowned let allocator: Allocator
  private let files: (any Hinting)?
  private let mappings: (any Adopting)?
  private let streams: (any StreamOrdering)?
  private(set) var client: Client?
  private(set) var observation = Observation.nothing
  var planner: Planner
  private var gate: ObservationGate
  private var pins = Pins()
  private var linkWatch: LinkWatch
  private var mappedFiles = MappedFiles()
  private var fileRoom = FileRoom()
  private var counts = Totals()
  /// Since blocks began to move.
  private var operators = 0
  private var strandedBytes = 0

  init(_ allocator: Allocator, methods: [Method]) {
    self.allocator = allocator
    files = allocator.device as? any Hinting
    mappings = allocator.device as? any Adopting
    streams = allocator.device as? any StreamOrdering
    // A GPU's block can move only if it was seen being made.
    gate = ObservationGate(share: files == nil ? 0 : Tuning.unobservedShare)
    linkWatch = LinkWatch(costs: allocator.traits.costs)
    planner = Planner(methods: methods, pageSize: allocator.traits.pageSize)
  }

  var totals: Totals {
    var totals = counts
    totals.pinned = pins.atPeak
    return totals
  }

  var isObserving: Bool { observation >= .tensors }

  func entry(at address: Address) -> Residency.Entry? {
    planner.residency.block(at: address).flatMap { planner.residency.entries[$0] }
  }

  // MARK: Observing

  mutating func connect(_ new: Client?) {
    guard (new == nil) != (client == nil) else { return }
    stopObserving(keeping: .nothing)
    (client, gate) = (new, ObservationGate(share: gate.share))
    guard new != nil, gate.share > 0 else { return startObserving() }
    countMappings(isUrgent: true)
    observeIfNear()
  }

  /// Starts observing if the gate's alarm rings with `more` bytes live. Otherwise it sets the alarm.
  mutating func observeIfNear(with more: Int = 0) {
    guard !isObserving, client != nil else { return }
    let counts = catchUp().counts
    var rings = gate.alarm.rings(at: counts.live + more, limit: counts.limit)
    if gate.writableBytes > 0, counts.live + more + gate.writableBytes > counts.limit {
      countMappings(isUrgent: true)
      var alarm = gate.alarm
      alarm.beside += counts.limit / Tuning.recountDivisor
      rings = alarm.rings(at: counts.live + more, limit: counts.limit)
    }
    allocator.setAlarm(rings ? nil : gate.alarm)
    if rings { startObserving() }
  }

  /// It comes within a turn.
  mutating func countOperators(_ count: Int) {
    gate.countOperators(count)
    if observation == .tensors {
      let outlook = catchUp(restartsPeak: true)
      if outlook.isCrowded { allocator.lookForMoreRoom() }
      gate.note(live: outlook.counts.live + outlook.transient, isPaging: outlook.isCrowded)
    }
    guard gate.isQuiet, isObserving else { return }
    let outlook = catchUp()
    // A trace's uses would be of no use with gaps in them.
    if records(outlook) || planner.isNeeded(load(outlook), isCrowded: outlook.isCrowded) {
      return gate.note(live: 0, isPaging: true)
    }
    countMappings(isUrgent: false)
    let (live, limit) = (outlook.counts.live, outlook.counts.limit)
    guard gate.mayStop(live: live, limit: limit) else { return }
    // Blocks that are forgotten can never move, which matters only if they take much of the room.
    let isNear = Double(gate.peak) > Tuning.unobservedShare * Double(limit)
    stopObserving(keeping: isNear && client?.list != nil ? .addresses : .nothing)
    allocator.setAlarm(gate.alarm)
  }

  /// From now on every operator is reported. `blocks` are those that the client has followed alone.
  mutating func startPlanning(with blocks: [MovableBlock]) {
    guard observation == .tensors else { return }
    adopt(blocks.sorted { $0.birth < $1.birth }.map { $0.address })
    observe(.operators)
  }

  /// The client has seen them being made.
  mutating func adopt(_ addresses: [Address]) {
    let outlook = catchUp()
    for address in addresses where planner.residency.block(at: address) == nil {
      var use = Use(address: address, size: 0, reached: 0)
      use.isNew = true
      _ = meet(&use, outlook)
    }
  }

  private mutating func startObserving() {
    guard !isObserving, let client else { return }
    observe(client.list == nil ? .operators : .tensors)
  }

  private mutating func observe(_ new: Observation) {
    if exchange(&observation, with: new) != new { client?.setObserving(new) }
  }

  private mutating func stopObserving(keeping rest: Observation) {
    allocator.watchNothing()
    observe(rest)
    planner = Planner(methods: planner.methods, pageSize: allocator.traits.pageSize)
    (mappedFiles, strandedBytes) = (MappedFiles(), 0)
    pins.forgetBlocks()
  }

  // MARK: Requests

  mutating func takeNotice(of demand: Demand) -> Remedy {
    if gate.share > 0 { observeIfNear(with: demand.size) } else { startObserving() }
    let outlook = catchUp()
    // A library pins its results as it makes them, and they cannot be sent away afterwards.
    if !demand.isInPrivatePool, planner.headroom.isLasting(demand.requested),
      !planner.mayPin(demand.size, load(outlook))
    {
      return .spill(residentBytes: 0)
    }
    return planner.place(demand)
  }

  mutating func placeBeyondLimit(_ demand: Demand) -> Remedy {
    let isFollowed = allocator.traits.paysForEachSpilledAccess
    if isFollowed { allocator.setWatchesAll(true) }
    return planner.placeBeyondLimit(demand, isFollowed: isFollowed)
  }

  /// Hears what has been allocated and freed since the last look.
  @discardableResult
  mutating func catchUp(restartsPeak: Bool = false) -> Allocator.Outlook {
    let (outlook, wasPlacing) = (allocator.outlook(restartsPeak: restartsPeak), isPlacing)
    for change in outlook.changes {
      if isPlacing { planner.note(change, limit: outlook.counts.limit) }
      if change.size == 0 { forget(change.address) }
    }
    if wasPlacing && !isPlacing { allocator.setWatchesAll(false) }
    return outlook
  }

  private var isPlacing: Bool { planner.placement != nil }

  private mutating func forget(_ address: Address) {
    guard let block = planner.residency.block(at: address) else { return }
    if pins.contains(block), let entry = planner.residency.entries[block] {
      planner.headroom.noteFree(of: entry.size)
    }
    planner.remove(block)
    pins.remove(block)
  }

  // MARK: Operators

  mutating func prepare(_ uses: inout [Use], isCapturing: Bool) -> (Planner.Preparation?, Load) {
    let load = load(identify(&uses, endsOperator: false))
    return (isCapturing ? nil : planner.prepare(for: accesses(of: uses), load), load)
  }

  /// Forgets the blocks that have ended, and learns of new ones.
  mutating func identify(_ uses: inout [Use], endsOperator: Bool) -> Allocator.Outlook {
    let outlook = catchUp(restartsPeak: endsOperator)
    for index in uses.indices where uses[index].size > 0 {
      let address = uses[index].address
      uses[index].block = planner.residency.block(at: address) ?? meet(&uses[index], outlook)
      if mappedFiles.contains(address) { uses[index].origin = .file }
    }
    return outlook
  }

  /// Returns the blocks that must keep their addresses.
  mutating func pin(_ uses: [Use], on stream: Stream, isCapturing: Bool) -> [Residency.Entry] {
    let keeping = planner.methods.set { planner.methods[$0].keepsAddress }
    return uses.compactMap { use in
      guard let block = use.block, let entry = planner.residency.entries[block],
        let reason = use.pinReason ?? reasonToPin(entry, on: stream, isCapturing: isCapturing)
      else { return nil }
      planner.residency.setMethods(of: block, to: entry.methods.intersection(keeping))
      if !pins.contains(block) { notePin(of: block, size: entry.size, reason: reason) }
      return entry
    }
  }

  private mutating func notePin(of block: BlockID, size: Int, reason: String) {
    pins.add(block, size: size, reason: reason)
    planner.headroom.notePin(of: size)
    guard !isPlacing, planner.headroom.isLasting(size), !planner.mayPin(size, load(catchUp()))
    else { return }
    planner.placement = Placement()
    allocator.setWatchesAll(true)
  }

  /// After an operator. Returns what to say of a job that has become slow, once.
  mutating func takeWarning() -> String? { linkWatch.warning { [pins] in pins.bytes } }

  /// Nil if the operator did nothing that the planner follows.
  mutating func advance(past name: UInt32, _ uses: [Use], _ outlook: Allocator.Outlook)
    -> (evictions: [Action], load: Load)?
  {
    for use in uses {
      guard let block = use.block, let entry = planner.residency.entries[block] else { continue }
      if entry.place == .offloaded { counts.reachedOffloaded += min(use.reached, use.size) }
      if files == nil { linkWatch.note(use, isOffloaded: entry.place == .offloaded) }
      if isWritten(use) { planner.residency.noteWrite(to: block) }
      if use.isWhole && planner.methods[entry.method].isFaultedIn {
        planner.residency.markResident(block)
      }
    }
    if outlook.isCrowded { survey() }
    let (accesses, load) = (accesses(of: uses), load(outlook))
    gate.note(
      live: outlook.counts.live + outlook.transient,
      isPaging: planner.isNeeded(load, isCrowded: outlook.isCrowded))
    guard !accesses.isEmpty else { return nil }
    if records(outlook) { record(name, uses) }
    if let period = planner.lap, files == nil {
      planner.margin.countOperator(
        of: period, remapped: outlook.remapped, limit: outlook.counts.limit)
    }
    defer { counts.period = planner.period ?? counts.period }
    let wasPlacing = isPlacing
    defer { if wasPlacing && !isPlacing { allocator.setWatchesAll(false) } }
    return (planner.advance(past: name, accesses, load), load)
  }

  mutating func note(_ outcome: Outcome, of action: Action) {
    switch outcome {
    case .started(_, let bytes):
      if case .evict = action.kind { counts.written += bytes } else { counts.fetched += bytes }
    case .finished(_, let waited):
      counts.waitedNanoseconds += waited
      // A block that was freed a moment ago may have had the new address.
      catchUp()
    case .ready, .refused: break
    }
    planner.note(outcome, of: action)
  }

  mutating func load(_ outlook: Allocator.Outlook) -> Load {
    guard let files else {
      let limit = outlook.counts.limit
      return Load(
        footprint: outlook.taken + strandedBytes + planner.residency.offloadedBytes,
        room: limit - planner.margin.bytes(of: limit), transient: outlook.transient)
    }
    let bytes = outlook.counts.spilled + mappedFiles.fileBytes
    if bytes > 0 { fileRoom.update(at: monotonicNanoseconds()) { files.roomForFiles } }
    return Load(footprint: bytes, room: fileRoom.bytes)
  }

  private func reasonToPin(_ entry: Residency.Entry, on stream: Stream, isCapturing: Bool)
    -> String?
  {
    if isCapturing { return "used in a graph" }
    if entry.stream != stream { return "used on a second stream" }
    // It may be destroyed before a copy is ordered on it.
    return stream == 0 || streams?.isDeclared(stream) == true ? nil : "used on an external stream"
  }

  /// Where a stale copy could take a block's place, a write that is only possible counts too.
  private func isWritten(_ use: Use) -> Bool { use.isWritten || use.mayBeWritten && files == nil }

  private func accesses(of uses: [Use]) -> [Access] {
    // Only the host's client names a block twice.
    var seen = IntSet<BlockID>()
    return uses.compactMap { use in
      guard use.isWhole, let block = use.block, let entry = planner.residency.entries[block],
        files == nil || seen.insert(block)
      else { return nil }
      return Access(
        block: block, size: entry.size, isWritten: isWritten(use), isNew: use.isNew,
        methods: entry.methods, passes: use.passes, isPinning: use.pinReason != nil)
    }
  }

  private mutating func meet(_ use: inout Use, _ outlook: Allocator.Outlook) -> BlockID? {
    // On the host, a read of a small part is not worth looking a block up.
    guard files == nil || use.isWhole || use.isWritten else { return nil }
    // Until a file backs something, a kernel has nothing to be told.
    let isIdle = files != nil && outlook.counts.spilled == 0 && mappedFiles.isEmpty
    if isIdle && (use.isNew || (try? allocator.describe(use.address)) != nil) { return nil }
    var entry = Residency.Entry(address: use.address, size: use.size, methods: [])
    var isFileBacked = true
    if let (requested, isSpilled, stream) = allocator.watch(use.address) {
      (entry.size, entry.stream, isFileBacked) = (requested, stream, isSpilled && files != nil)
      if isSpilled && !isFileBacked { entry.place = .offloaded }
    } else if meetMapping(&use) {
      entry.isClean = true
    } else {
      return nil
    }
    // Anyone may have the address of a block that was not seen being made. A client that keeps a
    // list gives that as a reason to pin it.
    let isKnown = use.isNew || client?.list != nil && use.pinReason == nil
    entry.methods = planner.methods.set { planner.methods[$0].isFaultedIn ? isFileBacked : isKnown }
    return planner.residency.add(entry)
  }

  /// A job that moves blocks adds no pages, so no request would see that others have given memory
  /// back.
  private mutating func survey() {
    operators &+= 1
    if operators % Tuning.operatorsPerStrandedCount == 0 {
      strandedBytes = allocator.strandedBytes()
    }
    if operators % Tuning.operatorsPerLimitUpdate == 0 { allocator.lookForMoreRoom() }
  }

  /// Only a GPU's plan can be replayed.
  private func records(_ outlook: Allocator.Outlook) -> Bool { outlook.isRecording && files == nil }

  private func record(_ name: UInt32, _ uses: [Use]) {
    let events = uses.filter { $0.isWhole && $0.origin == nil }.map {
      (Event.Kind.use, $0.address, isWritten($0) ? 1 : 0, Stream($0.passes))
    }
    allocator.record([(.operator, 0, Int(name), 0)] + events)
  }

  // MARK: Mapped files

  mutating func forgetMapping(at address: Address) {
    guard mappedFiles.contains(address) else { return }
    mappedFiles.remove(address)
    forget(address)
  }

  mutating func noteNewMapping(of size: Int) {
    guard size > Tuning.largestUnwatched, client != nil else { return }
    mappings?.forgetMappings()
    gate.writableBytes = min(gate.writableBytes + size, unlimited)
    lookAtLimit()
  }

  /// Mappings that have been written meanwhile have lowered it.
  mutating func lookAtLimit() {
    guard !isObserving, gate.writableBytes > 0 else { return }
    allocator.updateLimit()
    observeIfNear()
  }

  /// Counts an operator's writes to mappings, and returns those that need a spill file first.
  mutating func mappingsToAdopt(before writes: [Use]) -> [Use] {
    guard let mappings, !writes.isEmpty else { return [] }
    let (held, limit) = (mappedFiles.anonymousBytes, catchUp().counts.limit)
    var seen: Set<Address> = []
    let notable = writes.filter { use in
      mappedFiles.willWrite(use, limit: limit) { mappings.writtenBytes(in: use.bytes) }
        && seen.insert(use.address).inserted
    }
    guard !notable.isEmpty else { return [] }
    var needed = mappedFiles.anonymousBytes
    for use in notable {
      if let block = use.block { planner.residency.setMethods(of: block, to: []) }
      // A forked child would keep the old pages, and this process get new ones.
      if mappings.isSharedWithChild(use.bytes) {
        needed += mappedFiles.anonymousBytes(at: use.address)
      }
    }
    var excess = needed - allocator.roomBesideHeaps(held: held, afresh: needed > held)
    return notable.filter { use in
      defer { excess -= mappedFiles.anonymousBytes(at: use.address) }
      return excess > 0
    }
  }

  mutating func noteAdoption(of use: Use) {
    mappedFiles.noteAdoption(of: use.address)
    counts.adopted += use.size
    guard let block = use.block else { return }
    planner.residency.setMethods(of: block, to: planner.methods.set { _ in true })
  }

  /// False if it is not a mapping of a file, or if that is not worth finding out yet.
  private mutating func meetMapping(_ use: inout Use) -> Bool {
    guard let mappings else {
      use.origin = .other
      return false
    }
    guard !use.isNew, let backing = mappings.backing(of: use.bytes, isUrgent: use.isWritten)
    else { return false }
    use.origin = backing == .other ? .other : .file
    if backing == .other { return false }
    mappedFiles.add(use.address, size: use.size, isPrivate: backing == .privateFile)
    return true
  }

  private mutating func countMappings(isUrgent: Bool) {
    let bytes = mappings?.privateMappingBytes(over: Tuning.largestUnwatched, isUrgent: isUrgent)
    gate.writableBytes = bytes ?? gate.writableBytes
  }
}
