extension Allocator {
  /// Checks every invariant.
  public func validate() throws(AllocatorError) {
    var audit = Audit()
    lock.holding {
      withSlabsPaused {
        store.check(&audit, alignment: traits.alignment)
        slabs.check(&audit, store)
        inFlight.check(&audit, store)
        if !isOrphaned { watchlist.check(&audit, store) }
        checkLedger(&audit)
      }
      for misuse in abilities.misuse?.violations ?? [] {
        audit.expect(false, "the device never saw \(misuse)")
      }
    }
    guard audit.problems.isEmpty else {
      throw AllocatorError(
        .corrupt, "it is not true that " + audit.problems.joined(separator: "; "))
    }
  }

  private func checkLedger(_ audit: inout Audit) {
    for block in store.allBlocks {
      switch block.state {
      case .live: audit.live += block.requested
      case .deferred, .parkedBusy, .waiting: audit.inFlight += block.requested
      case .free, .headroom, .slab, .parked, .shadow: break
      }
    }
    let (counts, heaps) = (ledger.counts, Array(store.allHeaps))
    let awaited = store.allBlocks.filter { $0.state == .waiting }.map(\.size)
    audit.expect(audit.live == counts.live, "live adds up")
    audit.expect(owners.liveBytes == (ownerCallbacks == nil ? 0 : counts.live), "owners add up")
    audit.expect(audit.inFlight == counts.inFlight, "in flight adds up")
    audit.expect(heaps.reduce(0) { $0 + $1.held } == counts.held, "held adds up")
    audit.expect(heaps.reduce(0) { $0 + $1.spilled } == counts.spilled, "spilled adds up")
    audit.expect(
      awaited.count == counts.awaitedBlocks && awaited.reduce(0, +) == counts.awaited,
      "awaited adds up")
    audit.expect(counts.live + counts.inFlight <= store.used, "blocks hold what was asked")
    audit.expect(counts.peakHeld >= counts.held, "peak held is a peak")
    audit.expect(counts.peakLive >= counts.live, "peak live is a peak")
  }
}
