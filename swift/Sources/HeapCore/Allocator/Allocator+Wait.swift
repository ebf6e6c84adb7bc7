public enum WaitOutcome: Sendable {
  /// The oldest batch of work has finished, and the GPU has more to go on with.
  case done
  /// Nothing is queued any more.
  case drained
  /// This thread cannot wait just now.
  case unsafe
  case interrupted
}

/// Waiting for the oldest queued work instead of growing, well below the limit.
extension Allocator {
  /// Opts in to this. The callback is called without the lock.
  public func setWaitCallback(_ callback: (() -> WaitOutcome)?) {
    lock.holding { waitCallback = callback }
  }

  /// Whether the open batch of work should be committed now. It takes it that the caller does so.
  public func takeCommitRequest() -> Bool {
    lock.holding {
      guard mayWait else { return false }
      if ledger.isAtALimit { return inFlight.endBatch(beyond: 0, blocks: 1, ledger) }
      // In halves, so that the GPU has one to go on with while a request waits for the other.
      let bytes = budget.flightAllowance(ledger) / 2
      return inFlight.endBatch(beyond: bytes, blocks: budget.shortestBatch(store, ledger), ledger)
    }
  }

  /// Keeps what is in flight within its allowance, without emptying the queue. That also leaves
  /// room for requests that cannot wait.
  @inline(never)
  func keepPace() throws(AllocatorError) {
    var isBehind: Bool {
      mayWait
        && inFlight.queuedBytes(ledger) > max(budget.flightAllowance(ledger), inFlight.newestBytes)
    }
    guard isBehind else { return }
    inFlight.reclaim(&store, &ledger)
    var waits = 0
    while isBehind, try waitForOldest(insteadOfAdding: 0, &waits) {}
  }

  /// A block from what waiting frees, or nil once it is better to add a heap.
  func waitInsteadOfGrowing(for request: Request) throws(AllocatorError) -> Ref<Block>? {
    guard mayWait else { return nil }
    var waits = 0
    repeat {
      shedToLimit()  // Ends an overshoot, before a new block pins its heap.
      if let arena = store.arena(for: request) { supply.dissolveIdleBuffers(in: arena, &store) }
      if let block = cachedBlock(for: request) { return block }
      // A little memory in flight is not worth an empty queue.
      guard mayWait, inFlight.queuedBytes(ledger) > budget.flightAllowance(ledger) / 4,
        !budget.affordsHeap(of: request.size, replacing: store.emptyBytes, store, ledger)
      else { return nil }
    } while try waitForOldest(insteadOfAdding: request.size, &waits)
    return nil
  }

  private var mayWait: Bool {
    waitCallback != nil && hasBuffers && settings.policy.waitsBeforeGrowing && !inFlight.isCapturing
  }

  /// Lets go of the lock while it waits. False if this thread cannot wait, or should no more.
  private func waitForOldest(insteadOfAdding size: Int, _ waits: inout Int) throws(AllocatorError)
    -> Bool
  {
    // Other threads may keep the queue full, or the callback may never admit that it is empty.
    guard waits < 1024 else { return false }
    waits += 1
    let (callback, bytes) = (waitCallback, ledger.counts.inFlight)
    lock.unlock()
    let outcome = callback?() ?? .unsafe
    lock.lock()
    switch outcome {
    case .interrupted: throw .interrupted
    case .unsafe:
      if size > 0 { budget.noteForcedGrowth(ledger) }
      return false
    case .done: ledger.countWait()
    case .drained:
      ledger.countFlush(inFlight: bytes)
      budget.payForFlush(insteadOfAdding: size, ledger)
    }
    inFlight.reclaim(thorough: outcome == .drained, &store, &ledger)
    if outcome == .drained { inFlight.noteDrained(store) }
    return true
  }
}
