/// One request, once its size is checked and rounded.
struct Request {
  var requested: Int
  var size: Int
  /// The addresses that it takes: its size, and any headroom.
  var span: Int
  var isLarge: Bool
  var stream: Stream
  var pool: Pool
}

extension Allocator {
  /// Returns 0 for size 0.
  @inline(__always)
  public func allocate(_ size: UInt, stream: Stream = 0, pool: Pool = 0) throws(AllocatorError)
    -> Address
  {
    if size &- 1 < SizeClass.largest, pool == 0, let shards {
      let address = shards.allocate(Int(truncatingIfNeeded: size))
      if address != 0 { return address }
    }
    return size == 0 ? 0 : try allocateUnderLock(size, stream: stream, pool: pool)
  }

  @inline(never)
  private func allocateUnderLock(_ size: UInt, stream: Stream, pool: Pool) throws(AllocatorError)
    -> Address
  {
    lock.lock()
    defer { lock.unlock() }
    guard size <= counters.maxBufferLength else { throw tooLarge(size) }
    guard !isOrphaned else { throw orphaned() }
    let request = makeRequest(Int(truncatingIfNeeded: size), stream: stream, pool: pool)
    if let shards {
      let shard = shards.own
      takeTally(of: shard)
      if size <= SizeClass.largest, pool == 0, let address = refill(shard, for: request.requested) {
        return address
      }
    }
    if spillPlanner != nil && request.isLarge {
      return handOut(try plannedBlock(for: request), for: request, on: stream)
    }
    if let block = cachedBlock(for: request, .resident) {
      return handOut(block, for: request, on: stream)
    }
    return handOut(try climbLadder(request), for: request, on: stream)
  }

  @inline(__always)
  func makeRequest(_ size: Int, stream: Stream, pool: Pool) -> Request {
    let rounded = settings.policy.blockSize(for: size, alignment: traits.alignment)
    // Rounding must not push a legal request past the maximum.
    let blockSize = min(rounded, counters.maxBufferLength.roundedUp(to: traits.alignment))
    return Request(
      requested: size, size: blockSize, span: span(ofBlock: blockSize, pool: pool),
      isLarge: size > settings.policy.largestSmallBlock,
      stream: traits.ordering == .immediate ? 0 : stream, pool: pool)
  }

  /// A block from memory that is held already.
  @inline(__always)
  func cachedBlock(for request: Request, _ backing: Backing) -> Ref<Block>? {
    guard let arena = findLane(for: request)?.pointer.pointee[isLarge: request.isLarge, backing],
      reserveRecords()
    else { return nil }
    if traits.ordering == .bufferObjects { return cachedBuffer(for: request, in: arena) }
    guard let free = arena.free.bestFit(request.span),
      free.heap.pages?.covers(offset: free.offset, size: request.size) ?? true
    else { return nil }
    return claim(free, at: free.offset, for: request)
  }

  /// Makes sure that a new heap, a `claim` and a `handOut` have the records that they need.
  @inline(__always)
  func reserveRecords() -> Bool { blockRecords.reserve(4) && addresses.reserve() }

  @inline(__always)
  func claim(_ free: Ref<Block>, at offset: Int, size: Int) -> Ref<Block> {
    let block = free.arena.carve(free, at: offset, size: size, records: &blockRecords)
    block.address = block.heap.memory.base &+ Address(truncatingIfNeeded: offset)
    used &+= size
    return block
  }

  @inline(__always)
  func claim(_ free: Ref<Block>, at offset: Int, for request: Request) -> Ref<Block> {
    let block = claim(free, at: offset, size: request.size)
    if request.span > request.size { keepHeadroom(after: block, span: request.span) }
    return block
  }

  /// Undoes `claim`.
  @inline(__always)
  func unclaim(_ block: Ref<Block>) {
    used &-= block.size
    if let after = block.after, after.state == .headroom { releaseHeadroom(after) }
    block.arena.coalesce(block, records: &blockRecords)
  }

  @inline(__always)
  func handOut(_ block: Ref<Block>, for request: Request, on stream: Stream) -> Address {
    block.requested = request.requested
    block.generation = forkGeneration
    addresses.insert(block)
    demand.note(used)
    repetition.clock &+= block.size
    counters.live &+= request.requested
    counters.peakLive = max(counters.peakLive, counters.live)
    counters.allocations &+= 1
    counters.allocatedBytes &+= request.requested
    if settings.poison { poison(block) }
    if recorder.isOn { record(.alloc, address: block.address, bytes: block.requested, on: stream) }
    return block.address
  }

  @inline(never)
  func poison(_ block: Ref<Block>) {
    // Under capture the fill would become part of the graph, and a graph goes on using its pool's
    // free blocks. An inherited block may be read-only.
    guard captureDepth == 0, block.arena.lane.pool == 0, !block.arena.isInherited else { return }
    var extent = block.extent
    extent.length = block.requested
    device.poison(extent, address: block.address, stream: block.arena.lane.stream)
  }
}
