import HeapCore

/// Frees memory by dropping values that their operators can make again.
///
/// Its client makes one call at a time. Its own lock guards only what other threads ask about.
public final class Recomputer: @unchecked Sendable {
  /// What the client must do before it can go on.
  public enum Step: Equatable {
    case done
    case replay(RecipeID)
    /// A replay failed halfway through an input, which cannot be made again.
    case impossible
  }

  private unowned let allocator: Allocator
  private let costs: Costs
  private var graph = RecipeGraph()
  private var planner = DropPlanner()
  private var target = DropTarget()
  private var gate = ObservationGate(share: Tuning.unrecordedShare)
  /// The recipes that are on their way to being replayed, each waiting for the next, with their
  /// inputs and results.
  private var replaying: [(recipe: RecipeID, operands: [ValueID])] = []
  private var consumed: ValueID?
  private var hasMetLimit = false
  private var hasReplayed = false
  private var firstDropAt: Int?
  private var published = (recipes: 0, droppedBytes: 0)

  private let lock = Lock()
  private var client: RecomputeClient?
  /// Nil while it is recording, or has no client.
  private var alarm: Alarm?
  private var counts = RecomputeTotals()

  init(_ allocator: Allocator) { (self.allocator, costs) = (allocator, allocator.traits.costs) }

  deinit { lock.destroy() }

  public var totals: RecomputeTotals { lock.holding { counts } }

  // MARK: Starting and stopping

  /// Every value has ended.
  public func connect(_ new: RecomputeClient?) {
    (gate, target, hasMetLimit) = (ObservationGate(share: gate.share), DropTarget(), false)
    if let new { graph.client = new }
    lock.holding { (client, alarm) = (new, new == nil ? nil : gate.alarm) }
    recordIfNear()
  }

  /// Starts recording if the alarm rings with `more` bytes live, and otherwise sets it. It needs no
  /// turn.
  func recordIfNear(with more: Int = 0) {
    lock.holding {
      guard let set = alarm else { return }
      let counts = allocator.occupancy.counts
      if set.rings(at: counts.live + more, limit: counts.limit) {
        alarm = nil
        client?.start()
      }
      allocator.setAlarm(alarm, for: .recording)
    }
  }

  /// After outermost operators. True if recording should stop: the client then ends every value.
  public func finishOperators(count: Int, mayDrop: Bool) -> Bool {
    let (counts, permitsPaging) = allocator.occupancy
    target.note(live: counts.live, recipes: graph.recipes.count)
    // Where a request cannot drop anything, waiting for one to fail would be too late.
    let isLastChance = graph.client.takeTurn == nil
    if mayDrop, permitsPaging, hasMetLimit || isLastChance {
      drop(excess(counts), under: counts.limit, isUrgent: isLastChance)
    }
    gate.countOperators(count)
    // A job that has needed it once is likely to again, as after a spell of evaluation.
    gate.note(live: counts.live, isPaging: hasMetLimit || counts.live > counts.limit)
    if graph.changed.count > graph.values.capacity { graph.changed = Array(Set(graph.changed)) }
    publish()
    guard gate.isQuiet, gate.mayStop(live: counts.live, limit: counts.limit) else { return false }
    lock.holding {
      alarm = gate.alarm
      allocator.setAlarm(alarm, for: .recording)
    }
    return true
  }

  // MARK: Recording

  /// It counts as in use.
  public func addValue(size: Int) -> ValueID {
    let value = graph.addValue(size: max(1, size))
    planner.noteBirth(of: value)
    graph.beginUse(of: value)
    return value
  }

  /// Nil if an input is no longer what the operator read.
  public func addRecipe(inputs: [ValueID], outputs: [ValueID], work: Work) -> RecipeID? {
    guard inputs.allSatisfy({ graph.values[$0].state == .resident }) else { return nil }
    let isDistinct = inputs.count == 1 || inputs.count == 2 && inputs[0] != inputs[1]
    return graph.addRecipe(
      inputs: isDistinct ? inputs : IntSet(inputs).all, outputs: outputs,
      nanoseconds: work.time(at: costs))
  }

  public func beginUse(of value: ValueID) { graph.beginUse(of: value) }

  public func endUse(of value: ValueID) {
    planner.noteUse(of: value, in: graph)
    graph.endUse(of: value)
    publish()
  }

  /// Its storage has gone, or has been written.
  public func end(_ value: ValueID) {
    graph.end(value)
    publish()
  }

  /// It is resident, and must stay so.
  public func keep(_ value: ValueID) { graph.keep(value) }

  // MARK: Dropping

  /// For a request that has found no room. It takes a turn, and is true if it dropped anything.
  func relieve(_ demand: Demand) -> Bool {
    recordIfNear(with: demand.size)
    var hasDropped = false
    lock.holding { client?.takeTurn }? {
      let counts = demand.counts
      let excess = excess(counts) + demand.size
      // What is in flight is better waited for. Otherwise the room is in pieces.
      let isScattered = counts.inFlight == 0 && !target.pagesAnyway(under: counts.limit)
      guard excess > 0 || isScattered else { return }
      hasMetLimit = true
      hasDropped = drop(max(excess, 1), under: counts.limit, isUrgent: true)
      publish()
    }
    return hasDropped
  }

  /// For a request that would find room, but leave too little. It takes a turn.
  func keepMargin(beside demand: Demand) {
    lock.holding { client?.takeTurn }? {
      let counts = demand.counts
      guard hasMetLimit else { return }
      drop(excess(counts) + demand.size, under: counts.limit, isUrgent: true)
      publish()
    }
  }

  private func excess(_ counts: Stats) -> Int { counts.live - target.bytes(under: counts.limit) }

  @discardableResult
  private func drop(_ bytes: Int, under limit: Int, isUrgent: Bool) -> Bool {
    // Nothing is dropped that would cost more than paging it.
    let highestPrice = Double(costs.pagedMebibyte) / Double(1.mebibytes)
    guard bytes > 0,
      planner.drop(
        bytes, from: &graph, limit: limit, highestPrice: highestPrice, isUrgent: isUrgent) > 0
    else { return false }
    allocator.noteDrop()
    (hasMetLimit, firstDropAt) = (true, firstDropAt ?? monotonicNanoseconds())
    return true
  }

  // MARK: Replaying

  /// The next step towards having the value, which is in use. With `secures`, also towards nothing
  /// depending on it any more, as it is about to be written.
  public func nextStep(toRestore value: ValueID, secures: Bool) -> Step {
    if secures { graph.markEnding(value) }
    let record = graph.values[value]
    if replaying.isEmpty {
      guard record.state == .dropped || secures && record.state == .resident && record.needs > 0
      else { return .done }
      let goal =
        record.state == .dropped
        ? record.recipe : record.consumers.last { graph.recipes[$0].isPending }
      guard let goal else { return .impossible }
      begin(goal)
    }
    while let recipe = replaying.last?.recipe {
      // Whatever wanted it may have gone meanwhile, and its inputs are then not held.
      guard graph.recipes[recipe].isPending else {
        finishSteps()
        return nextStep(toRestore: value, secures: secures)
      }
      guard
        let missing = graph.recipes[recipe].inputs.first(where: {
          graph.values[$0].state != .resident
        })
      else { return .replay(recipe) }
      guard let earlier = graph.values[missing].recipe else { break }
      begin(earlier)
    }
    return .impossible
  }

  /// Whether the step may overwrite that input, which then ends with it.
  public func consume(_ value: ValueID) -> Bool {
    guard graph.values[value].needs == 1, graph.values[value].uses == 1 else { return false }
    graph.markEnding(value)
    consumed = value
    return true
  }

  /// The step's result at that place, if it is wanted.
  public func wantedOutput(at place: Int) -> ValueID? {
    guard let recipe = replaying.last?.recipe,
      graph.recipes[recipe].outputs.indices.contains(place),
      let output = graph.recipes[recipe].outputs[place], graph.values[output].isWanted
    else { return nil }
    return output
  }

  /// The client has run the step's recipe, and holds each result that was wanted.
  public func finishStep() {
    guard let recipe = replaying.last?.recipe else { return }
    let (bytes, nanoseconds) = (graph.noteReplay(of: recipe), graph.recipes[recipe].nanoseconds)
    if let value = consumed.take() { graph.end(value) }
    finish()
    hasReplayed = true
    lock.holding {
      (counts.replays, counts.bytes) = (counts.replays + 1, counts.bytes + bytes)
      counts.nanoseconds += nanoseconds
      counts.elapsedNanoseconds = monotonicNanoseconds() - (firstDropAt ?? 0)
    }
    publish()
  }

  /// After the last step, or one that failed.
  public func finishSteps() {
    consumed = nil
    while !replaying.isEmpty { finish() }
  }

  /// Its inputs must stay until it has run, and its results keep it from being forgotten.
  private func begin(_ recipe: RecipeID) {
    let operands = graph.recipes[recipe].inputs + graph.recipes[recipe].outputs.compactMap { $0 }
    for value in operands { graph.beginUse(of: value) }
    replaying.append((recipe, operands))
  }

  private func finish() { replaying.removeLast().operands.forEach(endUse) }

  private func publish() {
    let endsStep = graph.droppedBytes == 0 && exchange(&hasReplayed, with: false)
    let now = (graph.recipes.count, graph.droppedBytes)
    guard exchange(&published, with: now) != now || endsStep else { return }
    lock.holding {
      (counts.recipes, counts.droppedBytes) = now
      counts.peakDroppedBytes = max(counts.peakDroppedBytes, counts.droppedBytes)
      if endsStep { counts.steps += 1 }
    }
  }
}
