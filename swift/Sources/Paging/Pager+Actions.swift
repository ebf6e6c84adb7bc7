import HeapCore

/// Running what the planner decides.
extension Pager {
  /// Asks under the lock, and acts outside it, until there is nothing more to do.
  func run(_ client: Client, _ next: (inout Planner) -> [Action]) {
    while case let actions = lock.holding({ next(&state.planner) }), !actions.isEmpty {
      for action in actions { perform(action, client) }
    }
  }

  func perform(_ action: Action, _ client: Client) {
    let block = action.block
    let entry = lock.holding { state.planner.residency.entries[block] }
    var outcome = Outcome.refused(.forNow)
    if let entry {
      switch (action.kind, entry.place) {
      case (.evict(let method), .resident) where entry.methods.contains(method: method):
        if !entry.isClean {
          lock.holding { state.planner.makeRoomForCopy(of: entry.size) }
          discardOutdatedCopies()
        }
        outcome = movers[method].start(.eviction, entry, canWait: false, client)
      case (.fetch(let canWait), .offloaded) where entry.isMovable:
        outcome = movers[entry.method].start(.fetch, entry, canWait: canWait, client)
      case (.finish, .leaving(let fence, _)), (.finish, .arriving(let fence)):
        outcome = movers[entry.method].finish(fence, of: entry, client)
      case (.finish, _): return
      default: break
      }
    }
    lock.holding { state.note(outcome, of: action) }
    discardOutdatedCopies()
    if case (.ready, .evict) = (outcome, action.kind) { perform(Action(.finish, block), client) }
  }

  func discardOutdatedCopies() {
    for entry in lock.holding({ state.planner.residency.takeOutdated() }) {
      movers[entry.method].discardCopy(of: entry)
    }
  }
}

extension Pager: Reclaimer {
  public func makeRoom(for demand: Demand) -> Remedy {
    guard !isInChild else { return .none }
    switch demand.need {
    case .notice:
      recomputer.recordIfNear(with: demand.size)
      return lock.holding { state.takeNotice(of: demand) }
    case .contiguousRoom:
      // Blocks that are copied aside need places to go.
      if demand.mayMoveBlocks { recomputer.keepMargin(beside: demand) }
      return moving(for: demand) { compact(for: demand, $0) } ? .retry : .none
    case .room:
      // It drops only what costs less than paging would.
      if demand.mayMoveBlocks, recomputer.relieve(demand) { return .retry }
      if moving(for: demand, { evict(for: demand, $0) }) { return .retry }
      return lock.holding { state.placeBeyondLimit(demand) }
    }
  }

  /// Runs `body` as one of the client's calls, if blocks may move for a request. True if any did.
  private func moving(for demand: Demand, _ body: (Client) -> Bool) -> Bool {
    guard demand.mayMoveBlocks, files == nil, let client = observingClient else {
      return false
    }
    var hasMoved = false
    client.takeTurn { hasMoved = body(client) }
    return hasMoved
  }

  private func evict(for demand: Demand, _ client: Client) -> Bool {
    startPlanning(client)
    let (load, goal, before) = lock.holding {
      let load = state.load(state.catchUp())
      let goal = state.planner.noteShortage(of: demand.size, load)
      return (load, goal, state.planner.residency.offloadedBytes)
    }
    run(client) { $0.next(toFree: goal, for: demand.size, load) }
    return lock.holding { state.planner.residency.offloadedBytes > before }
  }

  /// On a full GPU, copying small blocks aside is far cheaper than mapping idle pages together.
  private func compact(for demand: Demand, _ client: Client) -> Bool {
    let known = lock.holding {
      state.catchUp()
      return state.observation == .operators ? state.planner.idleAddresses : nil
    }
    let idle = known ?? client.list?().compactMap { $0.isIdle ? $0.address : nil } ?? []
    let addresses = allocator.startCompaction(for: demand, among: idle)
    lock.holding { state.adopt(addresses) }
    let mover = CopyMover(allocator: allocator)
    for address in addresses {
      guard let block = lock.holding({ state.planner.residency.block(at: address) }),
        let entry = lock.holding({ state.entry(at: address) })
      else { continue }
      let outcome = mover.finish(0, of: entry, client)
      if case .refused = outcome { mover.discardCopy(of: entry) }
      lock.holding { state.note(outcome, of: Action(.finish, block)) }
    }
    return !addresses.isEmpty
  }
}
