extension Allocator {
  /// Begins with an event for each block that is live already.
  public func startRecording() throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    guard !ledger.isRecording else {
      throw AllocatorError(.invalidArgument, "a recording is running already")
    }
    ledger.startRecording()
    slabs.recallLoans(&store, &ledger)
    slabs.setBypass(true)
    withSlabsPaused {
      for block in store.allBlocks {
        let stream = hasQueue ? block.arena.lane.stream : 0
        for (address, requested) in slabs.liveBlocks(in: block) {
          ledger.record(.alloc, address: address, bytes: requested, on: stream)
        }
      }
    }
    if ledger.counts.exceedingSystemRAM { ledger.record(.mode, bytes: 1) }
  }

  public func stopRecording() {
    lock.holding {
      ledger.stopRecording()
      slabs.setBypass(!allowsSlabs)
    }
  }

  /// Takes up to `count` of the oldest events, and returns how many that was.
  public func readEvents(upTo count: Int, visit: (_ index: Int, Event) -> Void)
    throws(AllocatorError) -> Int
  {
    lock.lock()
    defer { lock.unlock() }
    var taken = 0
    while taken < count, let event = ledger.nextEvent() {
      visit(taken, event)
      taken += 1
    }
    guard taken > 0 || count == 0 || !ledger.hasLostEvents else {
      throw AllocatorError(.outOfMemory, "the recording ends early: no memory was left for events")
    }
    return taken
  }
}
