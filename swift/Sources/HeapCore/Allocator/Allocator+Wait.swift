public enum WaitOutcome: Sendable {
  /// The oldest batch of work has finished, and the GPU has more to go on with.
  case done
  /// It has finished, and was the last one committed.
  case drained
  /// This thread cannot wait just now, or there is no batch that it may wait for.
  case declined
  case interrupted
}

/// When the caller should commit its open batch of work.
public enum CommitRequest: Sendable {
  case notYet
  /// After the next operation.
  case once
  /// After every operation, whether or not it makes a request, until the answer changes.
  case each
}

/// Waiting for the oldest committed work instead of growing, and asking for work to be committed.
extension Allocator {
  /// Opts in to this. The callback is called without the lock, and is told whether it may wait for
  /// the last committed batch.
  public func setWaitCallback(_ callback: ((_ mayDrain: Bool) -> WaitOutcome)?) {
    lock.holding { waitCallback = callback }
  }

  /// It takes it that the caller does as it says.
  public func takeCommitRequest() -> CommitRequest {
    lock.holding {
      guard hasBatches else { return .notYet }
      // All the heaps that a batch uses must fit the device at once, or none of it runs.
      let spare = traits.size - ledger.others - ledger.counts.held
      let isFull = spare < traits.size / 2 && budget.takeFullBatch(of: traits.size, ledger)
      let bytes = isFull || ledger.isAtALimit ? 0 : budget.batchBytes
      let keepsMuchInFlight = mayWait && inFlight.endBatch(beyond: bytes, ledger)
      return spare < 0 ? .each : isFull || keepsMuchInFlight ? .once : .notYet
    }
  }

  /// Keeps what is in flight within its allowance, without emptying the queue. That also leaves
  /// room for requests that cannot wait.
  @inline(never)
  func keepPace() throws(AllocatorError) {
    var isBehind: Bool { mayWait && inFlight.queuedBytes(ledger) > budget.flightAllowance }
    guard isBehind else { return }
    inFlight.reclaim(&store, &ledger)
    for _ in 0..<Tuning.mostWaits {
      guard isBehind, try waitForOldest(mayDrain: false) else { return }
    }
  }

  /// A block from what waiting frees, or nil once it is better to add a heap.
  func waitInsteadOfGrowing(for request: Request) throws(AllocatorError) -> Ref<Block>? {
    for _ in 0..<Tuning.mostWaits {
      guard mayWait else { break }
      shedToLimit()  // Ends an overshoot, before a new block pins its heap.
      if let arena = store.arena(for: request) { supply.dissolveIdleBuffers(in: arena, &store) }
      if let block = cachedBlock(for: request) { return block }
      let (queued, empty) = (inFlight.queuedBytes(ledger), store.emptyBytes)
      // Paging would cost the GPU more than any wait.
      let wouldBeginPaging =
        !ledger.counts.exceedingSystemRAM
        && request.size > empty + ledger.room(for: .resident, within: ledger.counts.limit)
      guard
        wouldBeginPaging || !budget.affordsHeap(of: request.size, replacing: empty, store, ledger)
      else { return nil }
      // A little memory in flight is not worth a wait.
      guard queued > (wouldBeginPaging ? 0 : budget.batchBytes / 2),
        try waitForOldest(mayDrain: wouldBeginPaging || budget.affordsFlush(ledger))
      else { return wouldBeginPaging ? nil : oversizedBusyBlock(for: request) }
    }
    return nil
  }

  /// What the latest operations freed cannot be waited for, but its own stream may have it whole.
  /// The excess is lost while the block lives, which for a weight is for good, so few get this.
  private func oversizedBusyBlock(for request: Request) -> Ref<Block>? {
    let excess = store.used - ledger.counts.live - ledger.counts.inFlight
    guard request.kind.isLarge, excess <= budget.flightAllowance, store.reserveRecords(),
      let block = store.arena(for: request)?.busy.bestFit(request.size),
      settings.policy.reusesRatherThanGrows(block, for: request),
      inFlight.reuse(block, &store, &ledger)
    else { return nil }
    return block
  }

  /// A flush commits the caller's batch in the middle of an operation, where its code may not expect
  /// that. So it is kept for a bound that the user set, and for the cap, where torch does the same.
  func pagesRatherThanCommits(_ attempt: Attempt) -> Bool {
    hasBatches && settings.permitExceedingSystemRAM && attempt.refusal == nil
      && abilities.spilling?.spillPlace != nil && ledger.counts.limit != settings.memoryLimit
      && attempt.request.size.roundedUp(to: traits.pageSize)
        <= ledger.room(for: .spill, within: settings.spillLimit ?? unlimited)
  }

  /// After a wait. It lets go of the lock while buffers whose work has ended are released.
  func reclaimAfterWait(thorough: Bool) {
    inFlight.reclaim(thorough: thorough, &store, &ledger)
    guard let buffers = abilities.buffers, ledger.counts.inFlight > 0 else { return }
    lock.unlock()
    let hasWaited = buffers.awaitReleases()
    lock.lock()
    guard hasWaited else { return }
    inFlight.reclaim(thorough: true, &store, &ledger)
    inFlight.noteLeaks(store)
  }

  private var hasBatches: Bool { waitCallback != nil && hasBuffers && !inFlight.isCapturing }
  private var mayWait: Bool { hasBatches && settings.policy.waitsBeforeGrowing }

  /// Lets go of the lock while it waits. False if it did not wait.
  private func waitForOldest(mayDrain: Bool) throws(AllocatorError) -> Bool {
    let (callback, bytes) = (waitCallback, ledger.counts.inFlight)
    lock.unlock()
    let outcome = callback?(mayDrain) ?? .declined
    lock.lock()
    switch outcome {
    case .interrupted: throw .interrupted
    case .declined: return false
    case .done: ledger.countWait()
    case .drained:
      ledger.countFlush(inFlight: bytes)
      budget.payForFlush(ledger)
    }
    reclaimAfterWait(thorough: outcome == .drained)
    return true
  }
}
