extension Allocator {
  /// Lets a pool's memory be purged as its blocks are freed.
  public func releasePool(_ pool: Pool) throws(AllocatorError) {
    guard pool != 0 else { throw AllocatorError(.invalidArgument, "pool 0 cannot be released") }
    lock.holding {
      for arena in arenas where arena.lane.pool == pool {
        // A graph that is still running uses its pool's free blocks, however long ago they were freed.
        if traits.ordering == .streams { arena.free.blocks().forEach(arena.lane.stamp) }
        seal(arena)
      }
    }
  }

  /// Makes a block of a pool live again where it once was, with its bytes as they are.
  public func allocate(at address: Address, size: UInt, stream: Stream, pool: Pool)
    throws(AllocatorError)
  {
    lock.lock()
    defer { lock.unlock() }
    guard size <= counters.maxBufferLength else { throw tooLarge(size) }
    let request = makeRequest(Int(size), stream: stream, pool: pool)
    let heaps = arenas.filter { $0.isPrivate && $0.lane.pool == pool }.flatMap(\.heaps)
    guard size > 0, traits.ordering != .bufferObjects, address % UInt(traits.alignment) == 0,
      let heap = heaps.first(where: { $0.memory.holds(address) }),
      heap.arena.lane.stream == request.stream,
      case let offset = Int(address - heap.memory.base),
      let free = heap.blocks.first(where: { $0.end > offset }),
      free.state == .free, offset + request.size <= free.end,
      heap.pages?.covers(offset: offset, size: request.size) ?? true
    else { throw AllocatorError(.invalidArgument, "that is not cached memory of pool \(pool)") }
    guard reserveRecords() else { throw outOfMemory(Attempt(request: request)) }
    _ = handOut(claim(free, at: offset, size: request.size), for: request, on: stream)
  }

  /// Keeps the latest lane first, so that a run of requests on one stream finds it at once.
  @inline(__always)
  func findLane(for request: Request) -> Ref<Lane>? {
    for lane in lanes where lane.stream == request.stream && lane.pool == request.pool {
      if lane.previous != nil {
        lanes.remove(lane)
        lanes.push(lane)
      }
      return lane
    }
    return nil
  }

  /// The arena for the request, made if need be. Nil when the process is out of memory.
  func openArena(for request: Request, _ backing: Backing) -> Ref<Arena>? {
    guard let lane = findLane(for: request) ?? makeLane(for: request) else { return nil }
    if let arena = lane.pointer.pointee[isLarge: request.isLarge, backing] { return arena }
    let (free, parked) = (SizeIndex(), SizeIndex())
    guard let free, let parked,
      let arena = Ref(
        making: Arena(
          lane: lane, backing: backing, isLarge: request.isLarge, free: free, parked: parked))
    else {
      free?.destroy()
      parked?.destroy()
      return nil
    }
    lane.pointer.pointee[isLarge: request.isLarge, backing] = arena
    arenas.push(arena)
    return arena
  }

  func seal(_ arena: Ref<Arena>) {
    guard !arena.isSealed else { return }
    arena.isSealed = true
    arena.lane.pointer.pointee[isLarge: arena.isLarge, arena.backing] = nil
  }

  /// Forgets arenas without heaps, and lanes without arenas: streams and pools come and go.
  func dropEmptyArenas() {
    for arena in arenas where arena.heaps.first == nil {
      seal(arena)
      destroy(arena)
    }
    for lane in lanes where !arenas.contains(where: { $0.lane == lane }) { destroy(lane) }
  }

  func destroy(_ arena: Ref<Arena>) {
    arenas.remove(arena)
    arena.free.destroy()
    arena.parked.destroy()
    arena.destroy()
  }

  func destroy(_ lane: Ref<Lane>) {
    if let ended = lane.ended { device.releaseFence(ended.fence) }
    lanes.remove(lane)
    lane.destroy()
  }

  private func makeLane(for request: Request) -> Ref<Lane>? {
    let lane = Ref(making: Lane(stream: request.stream, pool: request.pool))
    if let lane { lanes.push(lane) }
    return lane
  }
}
