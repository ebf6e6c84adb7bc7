/// Moving a live block: it gets a twin where it is to be, and the two change places.
extension Allocator {
  enum TwinState { case none, filling, ready }

  /// Starts to fill a twin, unless the block has one. With `.none` it cannot.
  func startTwin(of address: Address, canWait: Bool) -> TwinState {
    lock.lock()
    defer { lock.unlock() }
    guard let block = movableBlock(at: address),
      block.arena.backing == .spill || settings.permitExceedingSystemRAM
    else { return .none }
    if let twin = watchlist[twinOf: address] { return twin.filler == nil ? .ready : .filling }
    let backing: Backing = block.arena.backing == .spill ? .resident : .spill
    return fillTwin(of: block, in: backing, canWait: canWait) ? .filling : .none
  }

  /// Starts to fill resident twins of the blocks that are in a request's way, and returns those.
  func startClearing(for request: Request, canMove: (Address) -> Bool) -> [Address] {
    lock.lock()
    defer { lock.unlock() }
    func isClearable(_ block: Ref<Block>) -> Bool {
      block.state == .live && watchlist[twinOf: block.address] == nil
        && movableBlock(at: block.address) != nil && canMove(block.address)
    }
    guard let arena = store.arena(for: request),
      let clearing = Clearing(for: request.span, in: arena, canMove: isClearable)
    else { return [] }
    let occupants = clearing.blocks.filter { $0.state == .live }
    // So that no twin lands there, or takes its pages.
    let gaps = clearing.blocks.filter { $0.state == .free }.compactMap { gap in
      store.reserveRecords()
        ? store.claim(gap, at: gap.offset, size: gap.bytes.clamped(to: clearing.bytes).count) : nil
    }
    defer { for gap in gaps { store.release(gap) } }
    return occupants.sorted { $0.size > $1.size }.filter { fillTwin(of: $0, in: .resident) }
      .map { $0.address }
  }

  /// Waits until the twin is filled, and returns the nanoseconds that the device stood idle.
  func awaitTwin(of address: Address) -> Int {
    lock.lock()
    defer { lock.unlock() }
    guard let device = abilities.copying, !inFlight.isCapturing,
      let twin = watchlist[twinOf: address], let fence = twin.fence
    else { return 0 }
    watchlist[twinOf: address]?.fence = nil
    let stream = twin.block.arena.lane.stream
    lock.unlock()
    let idle = device.awaitCopy(fence, for: stream)
    lock.lock()
    device.releaseFence(fence)
    watchlist[twinOf: address]?.filler = nil
    return idle
  }

  /// Makes a filled twin the live block, and returns its address. A spilled block stays as the
  /// twin, so that it need not be written again. A resident one is freed.
  func exchangeWithTwin(_ address: Address) -> Address? {
    lock.lock()
    defer { lock.unlock() }
    guard let old = movableBlock(at: address), let twin = watchlist[twinOf: address],
      twin.filler == nil
    else { return nil }
    let new = twin.block
    (old.state, new.state) = (.twin, .live)
    watchlist[twinOf: address] = nil
    watchlist.noteMove(from: address, to: new.address)
    let owner = owners.move(address, to: new.address)
    ledger.record(.free, address: address)
    ledger.record(
      .alloc, address: new.address, bytes: new.requested, on: new.arena.lane.stream, owner: owner)
    if old.arena.backing == .spill {
      watchlist[twinOf: new.address] = Watchlist.Twin(block: old)
    } else {
      inFlight.take(old, &store, &ledger)
      // It would plan by sizes that count the twins.
      spillPlanner = nil
    }
    return new.address
  }

  /// For when the block has changed, or may change unseen.
  func dropTwin(of address: Address) { lock.holding { discardTwin(of: address) } }

  func discardTwin(of address: Address) {
    guard let twin = watchlist[twinOf: address] else { return }
    watchlist[twinOf: address] = nil
    if let fence = twin.fence { abilities.copying?.releaseFence(fence) }
    // With no memory for that record, the block is better lost than reused too soon.
    if let filler = twin.filler, !inFlight.note(filler, using: twin.block) {
      return inFlight.postpone(twin.block, &ledger)
    }
    inFlight.take(twin.block, &store, &ledger)
  }

  /// True if there were any.
  @discardableResult
  func dropTwins() -> Bool {
    let addresses = watchlist.twinned
    addresses.forEach(discardTwin)
    return !addresses.isEmpty
  }

  private func movableBlock(at address: Address) -> Ref<Block>? {
    guard watchlist.contains(address), !inFlight.isCapturing, let block = store[address],
      block.otherStreams == nil, block.arena.lane.pool == 0, block.heap.spilledTail == 0
    else { return nil }
    return block
  }

  private func fillTwin(of block: Ref<Block>, in backing: Backing, canWait: Bool = false) -> Bool {
    guard let device = abilities.copying,
      let twin = placeTwin(of: block, in: backing, canWait: canWait)
    else {
      return false
    }
    guard
      let (fence, filler) = try? device.startCopy(
        from: block.contents, to: twin.contents, after: block.arena.lane.stream)
    else {
      inFlight.take(twin, &store, &ledger)
      return false
    }
    watchlist[twinOf: block.address] = Watchlist.Twin(block: twin, filler: filler, fence: fence)
    return true
  }

  private func placeTwin(of block: Ref<Block>, in backing: Backing, canWait: Bool) -> Ref<Block>? {
    let request = Request(
      requested: block.requested, size: block.size, span: block.size,
      stream: block.arena.lane.stream, pool: 0,
      kind: Arena.Kind(isLarge: true, backing: .resident, policy: settings.policy.name))
    var attempt = Attempt(request: request)
    inFlight.reclaim(&store, &ledger)
    var twin: Ref<Block>?
    if backing == .resident {
      let limit = ledger.counts.limit
      // Any place but the tightest takes pages from elsewhere, or breaks up a larger block's.
      let waits = canWait && request.size > ledger.room(for: .resident, within: limit)
      twin = cachedBlock(for: request) ?? (waits ? nil : grow(&attempt, within: limit))
    } else {
      twin = spill(&attempt, isTwin: true)
      if twin == nil && dropIdleSpilledTwins() { twin = spill(&attempt, isTwin: true) }
    }
    guard let twin else { return nil }
    (twin.requested, twin.state) = (request.requested, .twin)
    store.register(twin)
    budget.note(used: store.used, ledger)
    inFlight.handOut(twin)
    return twin
  }

  /// They only save a copy. True if there were any.
  private func dropIdleSpilledTwins() -> Bool {
    let idle = watchlist.twinned.filter {
      watchlist[twinOf: $0].map { $0.filler == nil && $0.block.arena.backing == .spill } ?? false
    }
    idle.forEach(discardTwin)
    return !idle.isEmpty
  }
}

extension Ref<Block> {
  fileprivate var contents: Extent { self.heap.extent(bytes.prefix(self.requested)) }
}
