/// What callers say about their queued work.
extension Allocator {
  /// Once freed, the block is not reused until `stream` has passed the work queued by then.
  public func recordStream(_ stream: Stream, on address: Address) throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    guard let block = block(at: address), block.state == .live else {
      guard address == 0 || slabs.slot(at: address) != nil else { throw badAddress(address) }
      return
    }
    guard !hasQueue || inFlight.note(stream, using: block) else {
      throw AllocatorError(.outOfMemory, DeviceError.noRoomForRecords.cause)
    }
  }

  /// See `StreamOrdering.declare`.
  public func declare(_ stream: Stream) { abilities.streams?.declare(stream) }

  /// Lets another GPU use this one's memory.
  public func allowAccess(from ordinal: Int) throws(AllocatorError) {
    guard let sharing = abilities.peers else {
      throw AllocatorError(.device, "the \(traits.name) device has no peers")
    }
    lock.lock()
    defer { lock.unlock() }
    do {
      try sharing.allowAccess(from: ordinal)
    } catch {
      throw AllocatorError(.device, error.cause)
    }
  }

  /// Until `endCapture`, no thread flushes, unmaps or asks about queued work.
  public func beginCapture() {
    lock.holding { inFlight.beginCapture() }
    abilities.slowReleases?.finishReleases()
  }

  public func endCapture() throws(AllocatorError) {
    try lock.holding { () throws(AllocatorError) in try inFlight.endCapture() }
  }

  /// Lets a pool's memory be purged as its blocks are freed.
  public func releasePool(_ pool: Pool) throws(AllocatorError) {
    guard pool != 0 else { throw AllocatorError(.invalidArgument, "pool 0 cannot be released") }
    lock.holding {
      for arena in store.arenas where arena.lane.pool == pool && arena.isPrivate {
        inFlight.markAllBusy(in: arena)
        store.seal(arena)
      }
    }
  }
}
