/// Moving a live block: a shadow copy is made where it is to be, and the two change places.
///
/// None of this waits for the device. A move is ordered on the block's own stream, and `publish`
/// orders it for every other.
extension Allocator {
  public enum ShadowState: Sendable { case none, started, filling, filled }

  /// Starts to fill a shadow in the other backing, unless the block has one. A move that can wait
  /// is refused unless a free place suits the block as it is.
  public func startShadow(of address: Address, canWait: Bool) -> ShadowState {
    lock.lock()
    defer { lock.unlock() }
    guard let block = movableBlock(at: address),
      block.arena.backing == .spill || settings.permitExceedingSystemRAM
    else { return .none }
    if let shadow = watchlist[shadowOf: address] {
      return shadow.filling == nil ? .filled : .filling
    }
    let backing: Backing = block.arena.backing == .spill ? .resident : .spill
    return fillShadow(of: block, in: backing, canWait: canWait) ? .started : .none
  }

  /// Starts to fill resident shadows of the blocks that are in a request's way, and returns those.
  /// They are watched from now on.
  public func startCompaction(for demand: Demand, among idle: [Address]) -> [Address] {
    let movable = IntSet(idle)
    lock.lock()
    defer { lock.unlock() }
    func canMove(_ block: Ref<Block>) -> Bool {
      block.state == .live && movable.contains(block.address)
        && watchlist[shadowOf: block.address] == nil && mayMove(block)
    }
    guard let arena = store.arena(for: demand.request),
      let compaction = Compaction(for: demand.request.span, in: arena, canMove: canMove)
    else { return [] }
    let occupants = compaction.blocks.filter { $0.state == .live }
    // So that no shadow lands there, or takes its pages.
    let gaps = compaction.blocks.filter { $0.state == .free }.compactMap { gap in
      store.reserveRecords()
        ? store.claim(gap, at: gap.offset, size: gap.bytes.clamped(to: compaction.bytes).count)
        : nil
    }
    defer { for gap in gaps { store.release(gap) } }
    for block in occupants { watchlist.add(block.address) }
    return occupants.sorted { $0.size > $1.size }.filter { fillShadow(of: $0, in: .resident) }
      .map { $0.address }
  }

  /// Makes the shadow the live block, and returns its address. A spilled block stays as the shadow,
  /// so that it need not be written again. A resident one is freed.
  public func moveToShadow(_ address: Address) -> Address? {
    lock.lock()
    defer { lock.unlock() }
    guard let device = abilities.copying, let old = movableBlock(at: address),
      let shadow = watchlist[shadowOf: address]
    else { return nil }
    let (new, stream) = (shadow.block, old.arena.lane.stream)
    if let (fence, filler) = shadow.filling {
      guard filler == stream || (try? device.follow(fence, on: stream)) != nil else { return nil }
      if let earlier = watchlist.takeArrival(of: address) { device.releaseFence(earlier) }
    }
    store.exchange(old, withShadow: new)
    watchlist[shadowOf: address] = nil
    let arrival = shadow.filling?.fence ?? watchlist.takeArrival(of: address)
    watchlist.noteMove(from: address, to: new.address, after: arrival)
    let owner = owners.move(address, to: new.address)
    ledger.record(.free, address: address)
    ledger.record(.alloc, address: new.address, bytes: new.requested, on: stream, owner: owner)
    if old.arena.backing == .spill {
      watchlist[shadowOf: new.address] = Watchlist.Shadow(block: old)
    } else {
      inFlight.take(old, &store, &ledger)
    }
    return new.address
  }

  /// For when the block has changed, or may change unseen.
  public func dropShadow(of address: Address) { lock.holding { discardShadow(of: address) } }

  /// Makes a block's address good on every stream. `stream` is the caller's.
  public func publish(_ address: Address, from stream: Stream) {
    guard let device = abilities.copying, !isOrphaned,
      let fence = lock.holding({ watchlist.takeArrival(of: address) })
    else { return }
    device.publish(fence, from: stream)
    lock.holding { device.releaseFence(fence) }
  }

  func discardShadow(of address: Address) {
    guard let shadow = watchlist[shadowOf: address] else { return }
    watchlist[shadowOf: address] = nil
    if let (fence, filler) = shadow.filling {
      abilities.copying?.releaseFence(fence)
      // With no memory for that record, the block is better lost than reused too soon.
      guard inFlight.note(filler, using: shadow.block) else {
        return inFlight.postpone(shadow.block, &store, &ledger)
      }
    }
    inFlight.take(shadow.block, &store, &ledger)
  }

  /// True if there were any.
  @discardableResult
  func dropShadows() -> Bool {
    let addresses = watchlist.shadowed
    addresses.forEach(discardShadow)
    return !addresses.isEmpty
  }

  private func movableBlock(at address: Address) -> Ref<Block>? {
    watchlist.contains(address) ? store[address].flatMap { mayMove($0) ? $0 : nil } : nil
  }

  private func mayMove(_ block: Ref<Block>) -> Bool {
    !inFlight.isCapturing && block.otherStreams == nil && block.arena.lane.pool == 0
      && block.heap.spilledTail == 0
      && abilities.streams?.isCapturing(block.arena.lane.stream) != true
  }

  private func fillShadow(of block: Ref<Block>, in backing: Backing, canWait: Bool = false) -> Bool
  {
    guard let device = abilities.copying,
      let shadow = placeShadow(of: block, in: backing, canWait: canWait)
    else { return false }
    guard
      let filling = try? device.startCopy(
        from: block.contents, to: shadow.contents, after: block.arena.lane.stream)
    else {
      inFlight.take(shadow, &store, &ledger)
      return false
    }
    watchlist[shadowOf: block.address] = Watchlist.Shadow(block: shadow, filling: filling)
    return true
  }

  private func placeShadow(of block: Ref<Block>, in backing: Backing, canWait: Bool) -> Ref<Block>?
  {
    let request = Request(
      requested: block.requested, size: block.size, span: block.size,
      stream: block.arena.lane.stream, pool: 0,
      kind: Arena.Kind(isLarge: true, backing: .resident, policy: settings.policy.name))
    var attempt = Attempt(request: request)
    inFlight.reclaim(isHurried: true, &store, &ledger)
    var shadow: Ref<Block>?
    if backing == .resident {
      let limit = ledger.counts.limit
      // Any place but the tightest takes pages from elsewhere, or breaks up a larger block's.
      let waits = canWait && request.size > ledger.room(for: .resident, within: limit)
      shadow = cachedBlock(for: request) ?? (waits ? nil : grow(&attempt, within: limit))
    } else {
      shadow = spill(&attempt, takesCached: true)
      if shadow == nil && dropIdleSpilledShadows() { shadow = spill(&attempt, takesCached: true) }
    }
    guard let shadow else { return nil }
    shadow.requested = request.requested
    store.makeShadow(shadow)
    store.register(shadow)
    budget.note(used: store.used, ledger)
    inFlight.handOut(shadow)
    return shadow
  }

  /// They only save a copy. True if there were any.
  private func dropIdleSpilledShadows() -> Bool {
    let idle = watchlist.shadowed.filter {
      watchlist[shadowOf: $0].map { $0.filling == nil && $0.block.arena.backing == .spill } ?? false
    }
    idle.forEach(discardShadow)
    return !idle.isEmpty
  }
}

extension Ref<Block> {
  fileprivate var contents: Extent { self.heap.extent(bytes.prefix(self.requested)) }
}
