/// A freed block that other streams may still be using.
struct WaitingBlock {
  var block: Ref<Block>
  /// Those without a fence yet: none can be made during a capture.
  var streams: [Stream]
  var fences: [Fence] = []
}

/// Following queued work, to learn when freed blocks leave flight.
extension Allocator {
  /// Once freed, the block is not reused until `stream` has passed the work queued by then.
  public func recordStream(_ stream: Stream, on address: Address) throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    guard let block = addresses[address], block.state == .live else {
      guard address == 0 || describeSlot(at: address) != nil else { throw badAddress(address) }
      return
    }
    guard traits.ordering != .immediate, stream != block.arena.lane.stream,
      otherStreams[address]?.contains(stream) != true
    else { return }
    otherStreams[address, default: []].append(stream)
    block.hasOtherStreams = true
  }

  /// Lets another GPU use this one's memory.
  public func allowAccess(from ordinal: Int) throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    do {
      try device.allowAccess(from: ordinal)
    } catch {
      throw AllocatorError(.device, error.cause)
    }
  }

  /// Until `endCapture`, no thread flushes, unmaps or asks about queued work.
  public func beginCapture() { lock.holding { captureDepth += 1 } }

  public func endCapture() throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    guard captureDepth > (isOrphaned ? 1 : 0) else {
      throw AllocatorError(.invalidArgument, "no capture has begun")
    }
    captureDepth -= 1
  }

  @inline(never)
  func waitForOtherStreams(_ block: Ref<Block>) {
    block.state = .waiting
    block.hasOtherStreams = false
    counters.inFlight += block.requested
    var entry = WaitingBlock(
      block: block, streams: otherStreams.removeValue(forKey: block.address) ?? [])
    if captureDepth == 0 { fence(&entry) }
    waiting.append(entry)
  }

  /// Moves to the cache whatever has left flight. It never waits.
  func reclaimFinishedWork() {
    guard captureDepth == 0 else { return }
    if !waiting.isEmpty { reclaimWaitingBlocks() }
    if !quarantine.isEmpty { reclaimQuarantine() }
    if traits.ordering == .bufferObjects { arenas.forEach(reclaimBusyBuffers) }
    guard traits.ordering == .streams else { return }
    for lane in lanes {
      pollEndedEpoch(of: lane)
      if lane.ended == nil && endEpoch(of: lane) { pollEndedEpoch(of: lane) }
    }
  }

  /// Fences the blocks freed so far, in place of any earlier fence. False if it made none.
  @discardableResult
  func endEpoch(of lane: Ref<Lane>) -> Bool {
    guard lane.freedBytes > 0, let fence = try? device.makeEpochFence(on: lane.stream) else {
      return false
    }
    if let earlier = lane.ended { device.releaseFence(earlier.fence) }
    lane.ended = Lane.EndedEpoch(
      epoch: lane.epoch, fence: fence, freedBytes: min(lane.unpassedBytes, unlimited))
    lane.epoch += 1
    lane.freedBytes = 0
    return true
  }

  /// The held bytes of free blocks that their streams have not passed, leaving out `stream`'s.
  func bytesAwaitingStreams(otherThan stream: Stream? = nil) -> Int {
    var total = 0
    for lane in lanes where lane.unpassedBytes > 0 && lane.stream != stream {
      var bytes = 0
      for arena in arenas where arena.lane == lane {
        for block in arena.unusedBlocks() where block.awaitsStream {
          bytes = block.heap.heldRanges(in: block.offset..<block.end).reduce(bytes) {
            $0 + $1.count
          }
        }
      }
      // Merging spreads a stamp to idle neighbours, so the walk alone would overstate it.
      total += min(bytes, lane.unpassedBytes)
    }
    return total
  }

  private func pollEndedEpoch(of lane: Ref<Lane>) {
    guard let ended = lane.ended, device.hasPassed(ended.fence) else { return }
    device.releaseFence(ended.fence)
    lane.passedEpoch = ended.epoch
    lane.ended = nil
    landings &+= 1
  }

  private func fence(_ entry: inout WaitingBlock) {
    while let stream = entry.streams.last, let fence = try? device.makeFence(on: stream) {
      entry.fences.append(fence)
      entry.streams.removeLast()
    }
  }

  private func reclaimWaitingBlocks() {
    for index in waiting.indices {
      fence(&waiting[index])
      while let fence = waiting[index].fences.last, device.hasPassed(fence) {
        device.releaseFence(fence)
        waiting[index].fences.removeLast()
      }
    }
    waiting = waiting.filter { entry in
      guard entry.streams.isEmpty, entry.fences.isEmpty else { return true }
      // A buffer object cannot say which stream holds it, so it waits for them all.
      if traits.ordering == .bufferObjects && device.isBusy(entry.block.address) { return true }
      land(entry.block.requested)
      retire(entry.block)
      return false
    }
  }
}
