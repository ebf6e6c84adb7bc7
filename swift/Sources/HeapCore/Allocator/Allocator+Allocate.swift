extension Allocator {
  /// The calling thread's latest block again, if it is freed and of this size. Otherwise 0.
  @inline(__always)
  public func takeLatest(_ size: UInt) -> Address { slabs.shards.takeLatest(size) }

  /// Returns 0 for size 0.
  @inline(__always)
  public func allocate(_ size: UInt, stream: Stream = 0, pool: Pool = 0) throws(AllocatorError)
    -> Address
  {
    if pool == 0, slabs.shards.isInUse {
      let address = slabs.shards.allocate(size)
      if address != 0 { return address }
    }
    return size == 0 ? 0 : try allocateUnderLock(size, stream: stream, pool: pool)
  }

  /// For a large block that the caller is about to fill, whose pages then need no trial.
  public func allocateDense(_ size: UInt) throws(AllocatorError) -> Address {
    size == 0 ? 0 : try allocateUnderLock(size, stream: 0, pool: 0, isDense: true)
  }

  /// Makes a block live again where it once was, with its bytes as they are.
  public func allocate(at address: Address, size: UInt, stream: Stream, pool: Pool)
    throws(AllocatorError)
  {
    lock.lock()
    defer { lock.unlock() }
    let request = try makeRequest(size, stream: stream, pool: pool, owner: ownerOfRequest())
    inFlight.reclaim(thorough: true, &store, &ledger)
    guard size > 0, !hasBuffers, address % UInt(traits.alignment) == 0,
      let heap = store.allHeaps.first(where: { $0.memory.holds(address) }), !heap.arena.isSealed,
      heap.arena.lane.pool == pool, heap.arena.lane.stream == request.stream,
      case let offset = Int(address - heap.memory.base),
      let free = heap.blocks.first(where: { $0.end > offset }),
      free.state == .free, offset + request.size <= free.end,
      heap.covers(offset: offset, size: request.size)
    else { throw AllocatorError(.invalidArgument, "that is not cached memory of pool \(pool)") }
    guard store.reserveRecords() else {
      throw outOfMemory(Attempt(request: request, refusal: DeviceError.noRoomForRecords.cause))
    }
    _ = handOut(store.claim(free, at: offset, size: request.size), for: request, on: stream)
  }

  @inline(never)
  private func allocateUnderLock(_ size: UInt, stream: Stream, pool: Pool, isDense: Bool = false)
    throws(AllocatorError) -> Address
  {
    lock.lock()
    defer { lock.unlock() }
    keepPaceWithReader()
    var request = try makeRequest(size, stream: stream, pool: pool, owner: ownerOfRequest())
    request.isDense = isDense
    slabs.recallOwn(&store, &ledger)
    ledger.noteLowPoint()
    if size <= SizeClass.largest, pool == 0, allowsSlabs, let address = addSlab(for: request) {
      return address
    }
    if waitCallback != nil { try keepPace() }
    var isWatched: Bool { watchlist.watchesAll && request.kind.isLarge }
    let cached = isWatched ? nil : cachedBlock(for: request)
    let block = if let cached { cached } else { try climbLadder(request) }
    if isWatched { watchlist.noteStart(of: block, size: request.size, used: store.used) }
    let address = handOut(block, for: request, on: stream)
    // At the limit each free must pass through the lock, to give memory back.
    if size > SizeClass.largest, pool == 0, allowsSlabs, !ledger.isAtALimit,
      block.size <= ledger.counts.maxBufferLength, mayCacheUnseen(block.size)
    {
      slabs.lend(block, serving: block.size &- traits.alignment &+ 1...block.size, &store)
    }
    return address
  }

  @inline(__always)
  func makeRequest(_ bytes: UInt, stream: Stream, pool: Pool, owner: Owner)
    throws(AllocatorError) -> Request
  {
    let maximum = ledger.counts.maxBufferLength
    guard bytes <= maximum else {
      recordFailure(of: Int(clamping: bytes), at: .bufferLength, maximum, owner: owner)
      throw .tooLarge(bytes, maximum: maximum, on: traits)
    }
    let requested = Int(truncatingIfNeeded: bytes)
    let rounded = settings.policy.blockSize(for: requested, alignment: traits.alignment)
    // Rounding must not push a legal request past the maximum.
    let size = min(rounded, maximum.roundedUp(to: traits.alignment))
    let isLarge = requested > settings.policy.largestSmallBlock
    return Request(
      requested: requested, size: size,
      span: pool == 0 && !watchlist.isCrowded ? budget.span(ofBlock: size) : size,
      stream: hasQueue ? stream : 0, pool: pool,
      kind: Arena.Kind(
        isLarge: isLarge, backing: .resident, policy: settings.policy.name,
        isDedicated: settings.policy.dedicates(size, from: settings.largeAllocThreshold)),
      owner: owner)
  }

  /// A block from memory that is held already.
  @inline(__always)
  func cachedBlock(for request: Request) -> Ref<Block>? {
    guard let arena = store.arena(for: request), store.reserveRecords() else { return nil }
    if hasBuffers { return cachedBuffer(for: request, in: arena) }
    guard let free = arena.free.bestFit(request.span),
      free.heap.covers(offset: free.offset, size: request.size)
    else { return nil }
    let block = store.claim(free, at: free.offset, size: request.size, span: request.span)
    prepare(block, for: request, hasNewPages: false)
    return block
  }

  @inline(never)
  private func cachedBuffer(for request: Request, in arena: Ref<Arena>) -> Ref<Block>? {
    // A busy buffer is of no use to anything else just now, so it goes first.
    let policy = settings.policy
    if let block = arena.busy.bestFit(request.size), policy.reuses(block, for: request, traits),
      inFlight.reuse(block, &store, &ledger)
    {
      return block
    }
    if let block = arena.idle.bestFit(request.size), policy.reuses(block, for: request, traits) {
      store.unpark(block)
      return block
    }
    // Parked blocks hide the gaps that would suit it best.
    if request.kind.isLarge, !traits.oneBlockPerHeap, !inFlight.isCapturing,
      policy.deservesBestPlace(request.size, held: ledger.counts.held)
    {
      inFlight.reclaim(&store, &ledger)
      supply.dissolveIdleBuffers(in: arena, &store)
    }
    return supply.placeBuffer(growth(request, in: arena, within: 0), &store, &ledger)
  }

  @inline(__always)
  func handOut(_ block: Ref<Block>, for request: Request, on stream: Stream) -> Address {
    block.requested = request.requested
    store.register(block)
    budget.note(used: store.used, ledger)
    ledger.countAllocation(of: request.requested)
    watchlist.note(live: ledger.counts.live)
    inFlight.handOut(block)
    let address = block.address
    ledger.record(
      .alloc, address: address, bytes: block.requested, on: stream, owner: request.owner)
    if ownerCallbacks != nil { charge(address, bytes: request.requested, to: request.owner) }
    return address
  }

  var allowsSlabs: Bool {
    slabs.shards.isInUse && settings.policy.usesSlabs && !settings.poison && !ledger.isRecording
      && ownerCallbacks == nil && ledger.counts.maxBufferLength >= SizeClass.largest
  }

  /// Serves a small request from a new slab. Slabs never spill: nil sends it down the ladder.
  @inline(never)
  private func addSlab(for small: Request) -> Address? {
    slabs.releaseOwnExcess(&store)
    let size = SizeClass(fitting: small.requested).slabSize
    var attempt = Attempt(
      request: Request(
        requested: size, size: size, span: size, stream: SlabCache.stream, pool: 0,
        kind: small.kind))
    var block = cachedBlock(for: attempt.request)
    if block == nil {
      refreshLimit()
      block = grow(&attempt, within: ledger.counts.limit)
    }
    guard let block else { return nil }
    budget.note(used: store.used, ledger)
    return slabs.addSlab(block, for: small.requested, &store)
  }
}
