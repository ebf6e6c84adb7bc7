/// Saying where the memory has gone.
extension Allocator {
  /// Nothing on a device that cannot tell, or in an orphan.
  public func outside() -> Outside {
    // The lock keeps a purge from coming between the device's readings.
    lock.holding {
      guard !isOrphaned, let accounting = abilities.accounting else { return Outside() }
      let heaps = store.allHeaps.compactMap { heap -> Extent? in
        let all = 0..<heap.memory.size
        let end = heap.pages?.lastCommittedRun(in: all)?.upperBound ?? heap.held
        return end == 0 ? nil : heap.extent(0..<end)
      }
      return accounting.outside(heaps: heaps, resident: ledger.counts.resident)
    }
  }

  /// A rise of live memory counts as the cause if it is `enough`: by default, what is missing.
  func shortage(of request: Request, enough: Int? = nil) -> Shortage {
    let capacity = device.capacity(resident: ledger.counts.resident)
    ledger.setLimit(chosen: settings.memoryLimit, capacity: capacity)
    var shortage = Shortage(
      request: request, stats: snapshot(), settings: settings, traits: traits,
      hardLimit: ledger.hardLimit, capacity: capacity,
      bound: abilities.accounting?.bound ?? Bound(name: "the device's size", total: traits.size))
    shortage.hasRecomputed = hasDropped
    shortage.trend = ledger.trend(shortfall: enough ?? shortage.shortfall - shortage.stats.spilled)
    return shortage
  }

  /// Once when paging begins, and again only if a doubling of the spill looks wrong.
  func warnOfPaging(_ request: Request, on spilling: any Spilling, isFirst: Bool) {
    let hasDoubled = ledger.takeSpillDoubling()
    guard isFirst || hasDoubled, let place = spilling.spillPlace else { return }
    let spilled = ledger.counts.spilled
    let shortage = shortage(of: request, enough: spilled / 4)
    if isFirst {
      let text = shortage.pagingBegan(to: place)
      return ownerCallbacks == nil ? warn(text) : warnNamingHolders(text)
    }
    let room = max(0, ((try? spilling.spillCapacity(spilled: spilled)) ?? 0) - spilled)
    if let text = shortage.spillDoubled(in: place, room: room) { warnNamingHolders(text) }
  }
}
