import CSystem

extension Allocator {
  /// Begins with an event for each block that is live already.
  public func startRecording(_ options: RecordingOptions = RecordingOptions())
    throws(AllocatorError)
  {
    lock.lock()
    defer { lock.unlock() }
    guard !ledger.isRecording else {
      throw AllocatorError(.invalidArgument, "a recording is running already")
    }
    ledger.startRecording(options)
    recordLimit()
    slabs.recallLoans(&store, &ledger)
    slabs.setBypass(true)
    withSlabsPaused {
      for block in store.allBlocks {
        let stream = hasQueue ? block.arena.lane.stream : 0
        for (address, requested) in slabs.liveBlocks(in: block) {
          ledger.record(
            .alloc, address: address, bytes: requested, on: stream, owner: owners[address] ?? 0)
        }
      }
    }
    if ledger.counts.exceedingSystemRAM { ledger.record(.mode, bytes: 1) }
    ledger.startRecordingClock()
  }

  /// Once it returns, the reader's `drain` is not running and will not be called.
  public func stopRecording() {
    lock.holding {
      ledger.stopRecording()
      slabs.setBypass(!allowsSlabs)
    }
    while lock.holding({ ledger.isDraining }) { usleep(100) }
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

  /// Lets go of the lock while the reader catches up, if it has fallen behind. So whatever can
  /// record without end calls this first.
  @inline(__always)
  func keepPaceWithReader() { if ledger.isRecordingBehind { drainEvents() } }

  /// The limit on resident memory.
  func recordLimit() { ledger.recordLimit(residentLimit, bytes: ledger.counts.limit) }

  /// Records the limit that the request ran into, and then the failure.
  func recordFailure(of request: Request) {
    let (counts, owner) = (ledger.counts, request.owner)
    if counts.held + request.size > ledger.hardLimit {
      recordFailure(of: request.requested, at: .hard, ledger.hardLimit, owner: owner)
    } else if let limit = settings.spillLimit, settings.permitExceedingSystemRAM,
      counts.spilled + request.size > limit
    {
      recordFailure(of: request.requested, at: .spill, limit, owner: owner)
    } else {
      recordFailure(of: request.requested, at: residentLimit, counts.limit, owner: owner)
    }
  }

  @inline(never)
  func recordFailure(of bytes: Int, at which: Event.Limit, _ limit: Int, owner: Owner) {
    ledger.recordLimit(which, bytes: limit, isExact: true)
    ledger.record(.failure, address: which.rawValue, bytes: bytes, owner: owner)
  }

  private var residentLimit: Event.Limit {
    ledger.counts.limit == settings.memoryLimit ? .memory : .device
  }

  @inline(never)
  private func drainEvents() {
    let drain = ledger.beginDrain()
    lock.unlock()
    drain?()
    lock.lock()
    ledger.endDrain()
  }
}
