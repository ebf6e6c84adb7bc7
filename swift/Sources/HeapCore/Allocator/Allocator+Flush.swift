public enum FlushOutcome: Sendable {
  case done
  /// This thread cannot wait just now.
  case unsafe
  case interrupted
}

/// Waiting for the queue, so that memory in flight can be used again.
extension Allocator {
  /// Replaces the device's own way to wait. It is called without the lock.
  public func setFlushCallback(_ callback: (() -> FlushOutcome)?) {
    lock.holding { flushCallback = callback }
  }

  public func flush() throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    inFlight.reclaim(thorough: true, &store, &ledger)
    if waitForQueue(mayGiveUp: false) == .interrupted { throw .interrupted }
  }

  func shouldFlush(_ attempt: Attempt) -> Bool {
    guard attempt.lastFlushHelped, attempt.flushes < Tuning.mostFlushes else { return false }
    if pagesRatherThanCommits(attempt) { return false }
    let counts = ledger.counts
    // Past the limit a flush cannot end the shortage, but what is in flight still needs a bound.
    if counts.exceedingSystemRAM && settings.permitExceedingSystemRAM && attempt.refusal == nil {
      let blocked =
        counts.inFlight + inFlight.mostOnStreams(otherThan: attempt.request.stream, store)
      let room = ledger.room(for: .spill, within: settings.spillLimit ?? unlimited)
      return blocked > counts.limit / Tuning.blockedDivisor
        || (blocked > 0 && attempt.request.size > room)
    }
    if counts.inFlight > 0 { return true }
    return attempt.flushes < 2 && store.lanes.contains { $0.progress.unpassedBytes > 0 }
  }

  /// With `mayGiveUp`, it is `.done` also if the queue has stalled.
  func flushAndWait(_ attempt: inout Attempt, mayGiveUp: Bool) -> FlushOutcome {
    let completions = inFlight.completions
    let outcome = waitForQueue(mayGiveUp: mayGiveUp)
    attempt.flushes += 1
    attempt.hasStalled = outcome == nil
    attempt.lastFlushHelped = inFlight.completions != completions && outcome == .done
    return outcome ?? .done
  }

  /// Lets go of the lock while it waits, because completion handlers free blocks. Nil if it gave up.
  private func waitForQueue(mayGiveUp: Bool) -> FlushOutcome? {
    guard !inFlight.isCapturing else { return .unsafe }
    inFlight.prepareToWait(store)
    let (callback, bytes) = (flushCallback, ledger.counts.inFlight)
    lock.unlock()
    var outcome: FlushOutcome? = .done
    if let callback {
      outcome = callback()
    } else if mayGiveUp, let streams = abilities.streams {
      if !streams.synchronize(withinNanoseconds: Tuning.flushPatience) { outcome = nil }
    } else {
      abilities.queue?.synchronize()
    }
    lock.lock()
    guard outcome == .done else { return outcome }
    ledger.countFlush(inFlight: bytes)
    reclaimAfterWait(thorough: true)
    ledger.endExceedingIfWellBelowLimit()
    return .done
  }
}
