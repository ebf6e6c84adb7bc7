/// Starts each move at its time: by the plan while the program follows it, and on demand otherwise.
struct Planner {
  var residence: Residence
  var margin: Margin
  /// Of the operators that are running.
  private var inputs: Set<BlockID> = []
  private var predictor = Predictor()
  private var plan: Plan?
  /// The blocks that are away or leaving and have a next use, the soonest last.
  private var awaited: [(due: Int, block: BlockID)] = []
  /// The need that is being fetched for, and when its fetches stop waiting for places.
  private var patience = (due: 0, until: 0)
  /// At its most, during the latest operator.
  private var latestFootprint = 0
  /// Nothing moves until the job has really met its limit.
  private var isPressed: Bool

  init(mover: any Mover, pageSize: Int) {
    margin = Margin(pageSize: pageSize)
    residence = Residence(mover: mover)
    isPressed = mover.isAdvisory
  }

  var period: Int? { plan?.step.count }

  /// A job that has met its limit is likely to again, as when its shapes vary.
  func isNeeded(_ load: Load) -> Bool {
    let hasMetLimit = isPressed && !residence.mover.isAdvisory
    return residence.awayBytes > 0 || load.footprint > load.room / (hasMetLimit ? 2 : 1)
  }

  mutating func clear(for request: Request) -> Bool {
    residence.clear(for: request, sparing: inputs)
  }

  mutating func remove(_ block: BlockID) {
    residence.remove(block)
    predictor.forget(block)
  }

  /// Brings an operator's inputs near, and makes room for its outputs.
  mutating func prepare(for accesses: [Access], _ load: Load) {
    let inputs = accesses.filter { !isReadInPlace($0) }.map { $0.block }
    isPressed = isPressed || residence.awayBytes > 0
    guard isPressed else { return }
    self.inputs.formUnion(inputs)
    let missing = inputs.filter { residence.entries[$0].map(Self.isMissing) ?? false }
    for block in inputs where residence.entries[block]?.isLeaving == true {
      residence.keepNear(block)
    }
    if !residence.mover.isAdvisory {
      let spared = Set(inputs)
      // What finds no room is read where it is.
      for block in missing where makeRoom(for: size(of: block), sparing: spared, load) {
        residence.fetch(block)
      }
      makeRoom(for: 0, sparing: spared, load)
    }
    for block in inputs { residence.finishArrival(of: block) }
    guard let (plan, cursor) = following else { return }
    let outputs = latestFootprint + plan.growth(after: cursor) - load.footprint
    while spare(load) < max(0, outputs), residence.finishDeparture() {}
  }

  /// For a request that has found no room. True if anything left.
  mutating func relieve(by bytes: Int, _ load: Load) -> Bool {
    let before = residence.awayBytes
    if spare(load) >= bytes { margin.noteShortfall() }
    // Part pages and other streams can hold room that the count takes for spare.
    makeRoom(for: max(bytes, spare(load) + 1), sparing: [], load, atLeast: bytes - load.room / 32)
    isPressed = isPressed || residence.awayBytes > before
    return residence.awayBytes > before
  }

  /// Learns from an operator that has run, sends away what it was the last to need, and fetches.
  mutating func advance(past name: UInt32, _ accesses: [Access], _ load: Load) {
    inputs.removeAll(keepingCapacity: true)
    latestFootprint = load.footprint + load.transient
    var uses = predictor.observe(name, accesses, footprint: latestFootprint)
    guard isPressed else { return }
    if let period = predictor.period, isPlanStale(period: period, load) {
      replan(period: period, load)
      uses = predictor.history[time: predictor.now].uses
    }
    if let plan, let uses {
      for (access, use) in zip(accesses, uses) where plan.partings.contains(use) {
        evict(access.block)
      }
    }
    fetchAhead(load)
  }

  /// The plan and the place in it, while the program follows it.
  private var following: (plan: Plan, cursor: Int)? {
    guard let plan, let cursor = predictor.cursor, plan.covers(cursor) else { return nil }
    return (plan, cursor)
  }

  private static func isMissing(_ entry: Residence.Entry) -> Bool {
    entry.isMovable && entry.place == .away
  }

  private func isReadInPlace(_ access: Access) -> Bool {
    !residence.mover.isAdvisory && access.passes == 1 && !access.isWritten
      && plan?.exiled.contains(access.block) == true
  }

  private func size(of block: BlockID) -> Int { residence.entries[block]?.size ?? 0 }

  private func restPerTransfer(of block: BlockID, _ entry: Residence.Entry) -> Int {
    predictor.rest(of: block) * (entry.isClean && entry.place == .near ? 2 : 1)
  }

  private func spare(_ load: Load) -> Int { load.room - load.footprint + residence.awayBytes }

  private func isPlanStale(period: Int, _ load: Load) -> Bool {
    guard let plan else { return true }
    // Planning takes time in proportion to the step.
    guard predictor.history.end - plan.step.upperBound > period / 32 else { return false }
    return following == nil || abs(predictor.scale - plan.scale) > plan.scale / 32
      || abs(load.room - plan.room) > plan.room / 32
  }

  private mutating func replan(period: Int, _ load: Load) {
    predictor.completeStep(from: predictor.history.end - period)
    let plan = Plan(predictor, period: period, residence, room: load.room)
    self.plan = plan
    awaited = residence.entries.compactMap { block, entry in
      (Self.isMissing(entry) || entry.isLeaving) && !plan.exiled.contains(block)
        ? predictor.due(block).map { ($0, block) } : nil
    }
    awaited.sort(by: >)
    // Some of its absences have begun already.
    let parted = plan.partings.sorted().compactMap { use -> BlockID? in
      let block = predictor.history[use: use].block
      let hasTime = predictor.due(block) ?? 0 > predictor.now + period / 16
      return predictor.latestUse(of: block) == use && hasTime ? block : nil
    }
    for block in plan.exiled.sorted() + parted where residence.entries[block]?.place == .near {
      evict(block)
    }
  }

  @discardableResult
  private mutating func evict(_ block: BlockID) -> Bool {
    guard residence.evict(block, now: predictor.now) else { return false }
    guard let due = predictor.due(block), plan?.exiled.contains(block) == false else { return true }
    awaited.removeAll { $0.block == block }
    awaited.insert((due, block), at: awaited.firstIndex { $0.due <= due } ?? awaited.count)
    return true
  }

  /// Evicts what will rest longest for each transfer, unless not even `least` bytes could be had. True if it is done.
  @discardableResult
  private mutating func makeRoom(
    for bytes: Int, sparing inputs: Set<BlockID>, _ load: Load, atLeast least: Int? = nil
  ) -> Bool {
    if spare(load) + residence.leavingBytes < bytes {
      var victims = residence.entries.compactMap { block, entry in
        entry.isMovable && (entry.place == .near || entry.isArriving) && !inputs.contains(block)
          ? (rest: restPerTransfer(of: block, entry), seniority: -block, size: entry.size) : nil
      }
      let most = victims.reduce(spare(load) + residence.leavingBytes) { $0 + $1.size }
      guard most >= least ?? bytes else { return false }
      victims.sort(by: >)
      for victim in victims where spare(load) + residence.leavingBytes < bytes {
        evict(-victim.seniority)
      }
    }
    while spare(load) < bytes, residence.finishDeparture() {}
    return spare(load) >= bytes
  }

  /// In the order of need, and each as soon as it could stay until it is used.
  private mutating func fetchAhead(_ load: Load) {
    guard let (plan, cursor) = following else { return }
    let now = predictor.now
    while let (due, block) = awaited.last {
      if let entry = residence.entries[block], Self.isMissing(entry) || entry.isLeaving,
        predictor.due(block) == due, due >= now - plan.step.count / 16
      {
        guard let kept = plan.roomToKeep(after: cursor, within: due - now) else { return }
        let wanted = entry.size + max(0, kept + load.transient)
        guard spare(load) + residence.leavingBytes >= wanted else { return }
        if entry.isLeaving && !residence.mover.isAdvisory {
          residence.keepNear(block)
        } else {
          // Waiting for a departure halfway to the need leaves both copies time to overlap work.
          while spare(load) < entry.size || residence.entries[block]?.isLeaving == true,
            residence.finishDeparture(begunBy: now - (due - now))
          {}
          guard spare(load) >= entry.size else { return }
          guard residence.fetch(block, canWait: canWait(for: due)) || due <= now + 1 else { return }
        }
      }
      awaited.removeLast()
    }
  }

  /// The fetches for an operator may spend a third of their time waiting for places that suit them.
  private mutating func canWait(for due: Int) -> Bool {
    if patience.due != due { patience = (due, predictor.now + (due - predictor.now) / 3) }
    return predictor.now < patience.until
  }
}
