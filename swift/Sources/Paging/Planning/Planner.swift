import HeapCore

/// Decides where every large block is: by the plan while the program follows it, and on demand
/// otherwise. It calls nothing. Each `next` gives a few actions, and is asked again with their
/// outcomes noted, until it gives none.
struct Planner {
  /// What is left to do before an operator runs.
  struct Preparation {
    fileprivate var inputs: [BlockID]
    fileprivate var missing: ArraySlice<BlockID>
    /// They are about to be pinned, and must go to the host first.
    fileprivate var banished: [BlockID]
  }

  private enum Room {
    case enough, impossible
    case after([Action])
  }

  let methods: [Method]
  var residency = Residency()
  var margin: Margin
  var headroom = Headroom()
  /// For the blocks that no method can move. Only while the program keeps passing the limit.
  var placement: Placement?
  /// Of the operators that are running.
  private var inputs = IntSet<BlockID>()
  /// Those for which a mover has said no since the latest operator began or ended.
  private var refused = IntSet<BlockID>()
  private var predictor = Predictor()
  private var plan: Plan?
  /// The blocks that are offloaded or leaving and have a next use, the soonest last.
  private var awaited: [(due: Int, block: BlockID)] = []
  /// The need that is being fetched for, and when its fetches stop waiting for places.
  private var patience = (due: 0, until: 0)
  /// At its most, during the latest operator.
  private var latestFootprint = 0
  /// Whether requests fail unless the planner makes room. Otherwise the system does.
  private let makesRoom: Bool
  private var hasMetLimit = false
  var hasSpilled = false
  private var hostRoom = HostRoom()

  init(methods: [Method], pageSize: Int) {
    self.methods = methods
    margin = Margin(pageSize: pageSize)
    makesRoom = methods.contains { !$0.isFaultedIn }
  }

  var period: Int? { plan?.step.count }
  var lap: Int? { plan?.lap }

  /// A job that has met its limit is likely to again, as when its shapes vary.
  func isNeeded(_ load: Load, isCrowded: Bool) -> Bool {
    residency.offloadedBytes > 0 || placement != nil
      || load.footprint > load.room / (isCrowded || makesRoom && hasMetLimit ? 2 : 1)
  }

  /// The resident blocks that could be given another place just now.
  var idleAddresses: [Address] {
    residency.entries.compactMap { block, entry in
      entry.isMovable && entry.place == .resident && !inputs.contains(block) ? entry.address : nil
    }
  }

  mutating func remove(_ block: BlockID) {
    residency.remove(block)
    predictor.forget(block)
  }

  // MARK: Before an operator

  /// Nil if nothing has to be done.
  mutating func prepare(for accesses: [Access], _ load: Load) -> Preparation? {
    hasMetLimit = hasMetLimit || residency.offloadedBytes > 0
    var (wanted, banished, pinned) = ([BlockID](), [BlockID](), 0)
    for access in accesses {
      let isPinning = access.isPinning && !access.methods.isEmpty
      if isPinning,
        predictor.age(of: access.block) > Tuning.convincingRun || headroom.isLasting(access.size),
        !mayPin(pinned + access.size, load)
      {
        banished.append(access.block)
      } else if isPinning || !isReadInPlace(access) {
        wanted.append(access.block)
        inputs.insert(access.block)
        if isPinning { pinned += access.size }
      }
    }
    guard isPaging || !banished.isEmpty, !accesses.isEmpty else { return nil }
    refused.removeAll()
    for block in wanted where residency.entries[block]?.isLeaving == true {
      residency.markResident(block)
    }
    let missing = wanted.filter {
      residency.entries[$0].map { $0.isMissing && !methods[$0.method].isFaultedIn } ?? false
    }
    return Preparation(inputs: wanted, missing: missing[...], banished: banished)
  }

  /// Brings the operator's inputs back, and makes room for its outputs.
  mutating func next(for preparation: inout Preparation, _ load: Load) -> [Action] {
    while let block = preparation.banished.popLast() {
      guard let entry = residency.entries[block], entry.place != .offloaded,
        let (method, _) = methods.cheapest(of: entry.methods, isWritten: true)
      else { continue }
      return (entry.isLeaving ? [] : eviction(of: block, by: method)) + [Action(.finish, block)]
    }
    while let block = preparation.missing.first {
      let room = room(for: residency.entries[block]?.size ?? 0, load)
      if case .after(let actions) = room { return actions }
      preparation.missing.removeFirst()
      // What finds no room is read where it is.
      if case .enough = room { return [Action(.fetch(canWait: false), block)] }
    }
    if makesRoom, case .after(let actions) = room(for: 0, load) { return actions }
    let arriving = preparation.inputs.filter { residency.entries[$0]?.isArriving == true }
    guard arriving.isEmpty else { return arriving.map { Action(.finish, $0) } }
    guard let (plan, cursor) = following else { return [] }
    let outputs = latestFootprint + plan.growth(after: cursor) - load.footprint
    return spare(load) < max(0, outputs) ? finishingDeparture() : []
  }

  // MARK: During one

  /// For a request that has found no room. Returns the spare bytes to aim for.
  mutating func noteShortage(of bytes: Int, _ load: Load) -> Int {
    refused.removeAll()
    hostRoom.note(Load(footprint: load.footprint + bytes, room: load.room))
    if spare(load) >= bytes { margin.noteShortfall() }
    // Part pages and other streams can hold room that the count takes for spare.
    return max(bytes, spare(load) + 1)
  }

  mutating func next(toFree goal: Int, for bytes: Int, _ load: Load) -> [Action] {
    let least = bytes - load.room / Tuning.hiddenRoomDivisor
    if case .after(let actions) = room(for: goal, load, atLeast: least) { return actions }
    return []
  }

  // MARK: After it

  /// Learns from an operator that has run, and returns the evictions that the plan has there.
  mutating func advance(past name: UInt32, _ accesses: [Access], _ load: Load) -> [Action] {
    inputs.removeAll()
    refused.removeAll()
    headroom.noteOperator(using: accesses.reduce(0) { $0 + $1.size })
    latestFootprint = load.footprint + load.transient
    var uses = predictor.observe(name, accesses, footprint: latestFootprint)
    guard isPaging else { return [] }
    hostRoom.note(load)
    if !hostRoom.waiting.isEmpty { for access in accesses { hostRoom.noteUse(of: access.block) } }
    var actions: [Action] = []
    if let period = predictor.period, isPlanStale(period: period, load) {
      actions = replan(period: period, load)
      uses = predictor.history[time: predictor.now].uses
    }
    for (access, use) in zip(accesses, uses ?? 0..<0) {
      guard let method = plan?.evictAfterUse[use] else { continue }
      actions += plannedEviction(of: access.block, by: method)
    }
    if let plan, let (block, method) = hostRoom.nextToLeave(&residency, keeping: plan.blocks) {
      actions += eviction(of: block, by: method)
    }
    return actions
  }

  /// Fetches in the order of need, and each block as soon as it could stay until it is used.
  mutating func nextFetch(_ load: Load) -> [Action] {
    guard let (plan, cursor) = following else { return [] }
    let now = predictor.now
    while let (due, block) = awaited.last {
      if let entry = residency.entries[block], entry.isMissing || entry.isLeaving,
        predictor.due(block) == due, due >= now - plan.step.count / Tuning.imminentDivisor
      {
        guard let kept = plan.roomToKeep(after: cursor, within: due - now),
          spare(load) + residency.leavingBytes >= entry.size + max(0, kept + load.transient)
        else { return [] }
        if entry.isLeaving && !methods[entry.method].isFaultedIn {
          residency.markResident(block)
        } else {
          // Ending a departure halfway to the need leaves both copies time to overlap work.
          if spare(load) < entry.size || entry.isLeaving,
            let oldest = residency.oldestDeparture(begunBy: now - (due - now))
          {
            return [Action(.finish, oldest)]
          }
          guard spare(load) >= entry.size else { return [] }
          if entry.isMissing && !refused.contains(block) {
            return [Action(.fetch(canWait: canWait(for: due)), block)]
          }
          guard due <= now + 1 else { return [] }
        }
      }
      awaited.removeLast()
    }
    return []
  }

  // MARK: Room on the host

  /// Before a block leaves for which the host has no copy.
  mutating func makeRoomForCopy(of size: Int) {
    guard makesRoom else { return }
    hostRoom.makeRoom(for: size, in: &residency, keeping: plan?.blocks ?? IntSet())
  }

  // MARK: Pinning

  /// Whether that many more bytes of lasting blocks may stay on the GPU for good.
  func mayPin(_ bytes: Int, _ load: Load) -> Bool {
    guard makesRoom, hasMetLimit || hasSpilled else { return true }
    let most = headroom.mostPinned(of: load.room, hasSeenStep: plan != nil)
    return load.footprint - residency.movableBytes + bytes <= most
  }

  // MARK: Outcomes

  mutating func note(_ outcome: Outcome, of action: Action) {
    let block = action.block
    guard let entry = residency.entries[block] else { return }
    switch (outcome, action.kind) {
    case (.refused(let refusal), _):
      refused.insert(block)
      if action.kind == .finish { residency.noteWrite(to: block) }
      if refusal == .forGood { residency.setMethods(of: block, to: []) }
    case (.finished(let address, _), _):
      residency.noteEndOfMove(of: block, at: address)
      placement?.sites.noteMove(from: entry.address, to: address)
      hasMetLimit = hasMetLimit || entry.isLeaving
    case (_, .evict(let method)):
      residency.noteDeparture(of: block, by: method, outcome.fence, now: predictor.now)
      guard let due = predictor.due(block), let plan, plan.alwaysOffloaded[block] == nil else {
        return
      }
      awaited.removeAll { $0.block == block }
      awaited.insert((due, block), at: awaited.firstIndex { $0.due <= due } ?? awaited.count)
    default:
      residency.noteFetch(of: block, outcome.fence)
    }
  }

  // MARK: Details

  /// Where requests would fail, nothing moves until one really has.
  private var isPaging: Bool { hasMetLimit || !makesRoom }

  /// The plan and the place in it, while the program follows it.
  private var following: (plan: Plan, cursor: Int)? {
    guard let plan, let cursor = predictor.cursor, plan.covers(cursor) else { return nil }
    return (plan, cursor)
  }

  private func isReadInPlace(_ access: Access) -> Bool {
    guard let method = plan?.alwaysOffloaded[access.block] else { return false }
    return methods[method].largestReadInPlace > 0 && access.passes == 1 && !access.isWritten
  }

  private func spare(_ load: Load) -> Int { load.room - load.footprint + residency.offloadedBytes }

  private func isPlanStale(period: Int, _ load: Load) -> Bool {
    guard let plan else { return true }
    let part = Tuning.staleDivisor
    guard predictor.history.end - plan.step.upperBound > period / part else { return false }
    return following == nil || abs(predictor.scale - plan.scale) > plan.scale / Double(part)
      || abs(load.room - plan.room) > plan.room / part
  }

  /// Returns the evictions whose intervals have begun already.
  private mutating func replan(period: Int, _ load: Load) -> [Action] {
    predictor.completeStep(from: predictor.history.end - period)
    let plan = Plan(predictor, period: period, residency, methods, room: load.room, after: plan)
    self.plan = plan
    if makesRoom, load.footprint - residency.movableBytes < load.room / Tuning.unplacedDivisor {
      placement = nil
    }
    awaited = residency.entries.compactMap { block, entry in
      (entry.isMissing || entry.isLeaving) && plan.alwaysOffloaded[block] == nil
        ? predictor.due(block).map { ($0, block) } : nil
    }
    awaited.sort(by: >)
    let strays = awaited.map { $0.block }.filter {
      makesRoom && !plan.blocks.contains($0) && predictor.age(of: $0) > period
    }
    hostRoom.startPlan(strays: strays.reversed())
    return (plan.alwaysOffloaded.sorted { $0.key < $1.key } + begunIntervals(of: plan))
      .filter { residency.entries[$0.key]?.place == .resident }
      .flatMap { plannedEviction(of: $0.key, by: $0.value) }
  }

  /// Of a plan that has just been made. An activation leaves only if its peak is still to come.
  private func begunIntervals(of plan: Plan) -> [(key: BlockID, value: MethodID)] {
    let (period, footprints) = (plan.step.count, Profile(plan.footprints))
    var away = residency.offloadedBytes + residency.leavingBytes
    return plan.evictAfterUse.sorted { $0.key < $1.key }.compactMap { use, method in
      let block = predictor.history[use: use].block
      let lead = (predictor.due(block) ?? 0) - predictor.now
      guard predictor.latestUse(of: block) == use, lead > period / Tuning.imminentDivisor,
        let entry = residency.entries[block], entry.place == .resident,
        predictor.age(of: block) > period || footprints.most(in: 0..<lead) - away > plan.ceiling
      else { return nil }
      away += entry.size
      return (block, method)
    }
  }

  private mutating func plannedEviction(of block: BlockID, by method: MethodID) -> [Action] {
    let isLasting = predictor.age(of: block) > period ?? 0
    return isLasting && hostRoom.postpones(block, by: method, residency)
      ? [] : eviction(of: block, by: method)
  }

  private func eviction(of block: BlockID, by method: MethodID) -> [Action] {
    let isArriving = residency.entries[block]?.isArriving == true
    return (isArriving ? [Action(.finish, block)] : []) + [Action(.evict(method), block)]
  }

  private mutating func finishingDeparture() -> [Action] {
    residency.oldestDeparture().map { [Action(.finish, $0)] } ?? []
  }

  /// Evicts what will go unused longest for its price, unless not even `least` bytes could be had.
  private mutating func room(for bytes: Int, _ load: Load, atLeast least: Int? = nil) -> Room {
    guard spare(load) < bytes else { return .enough }
    var expected = spare(load) + residency.leavingBytes
    if expected < bytes {
      let planned = IntSet(hostRoom.waiting.map { $0.block })
      var victims = residency.entries.compactMap { block, entry in
        let isDirty = !entry.isClean || entry.place != .resident
        guard entry.place == .resident || entry.isArriving, !inputs.contains(block),
          !refused.contains(block),
          let (method, price) = methods.cheapest(of: entry.methods, isWritten: isDirty)
        else { return nil as (merit: Double, seniority: Int, size: Int, method: MethodID)? }
        let merit =
          planned.contains(block) ? .infinity : Double(predictor.idleTime(of: block)) / price
        return (merit, -block, entry.size, method)
      }
      guard victims.reduce(expected, { $0 + $1.size }) >= least ?? bytes else { return .impossible }
      victims.sort(by: >)
      var actions: [Action] = []
      for victim in victims where expected < bytes {
        actions += eviction(of: -victim.seniority, by: victim.method)
        expected += victim.size
      }
      guard actions.isEmpty else { return .after(actions) }
    }
    let actions = finishingDeparture()
    return actions.isEmpty ? .impossible : .after(actions)
  }

  private mutating func canWait(for due: Int) -> Bool {
    let now = predictor.now
    if patience.due != due { patience = (due, now + (due - now) / Tuning.patienceDivisor) }
    return now < patience.until
  }
}

extension Outcome {
  fileprivate var fence: Fence { if case .started(let fence, _) = self { fence } else { 0 } }
}
