extension Allocator {
  /// With the spill folder's name for C, which is valid as long as the allocator is.
  public var currentSettings: (settings: Settings, spillFolder: UnsafePointer<CChar>?) {
    lock.holding { (settings, settings.spillFolder.flatMap { spillFolderNames.copy(of: $0) }) }
  }

  /// Makes the whole change under the lock, or throws and makes none of it.
  /// A lower limit shrinks the cache at once, and leaves live blocks where they are.
  public func configure(_ change: (inout Settings) -> Void) throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    var new = settings
    change(&new)
    if new.spillFolder != settings.spillFolder, let files = abilities.files {
      do {
        try files.setSpillFolder(new.spillFolder)
      } catch {
        throw AllocatorError(.invalidArgument, error.cause)
      }
      for arena in store.arenas where arena.backing == .spill && !arena.isPrivate {
        store.seal(arena)
      }
    }
    let isNewPolicy = new.policy != settings.policy
    settings = new
    ledger.setBounds(from: new, traits: traits)
    inFlight.setPoison(new.poison)
    slabs.recallLoans(&store, &ledger)
    slabs.setBypass(!allowsSlabs)
    if isNewPolicy {
      budget.startOver(used: store.used)
      inFlight.reclaim(thorough: true, &store, &ledger)
      purge()
    }
    refreshLimit()
    shedToLimit()
    ledger.endExceedingIfWellBelowLimit()
  }

  func refreshLimit() {
    let capacity = device.capacity(resident: ledger.counts.resident)
    ledger.setLimit(chosen: settings.memoryLimit, capacity: capacity)
    if traits.defaultCap != nil, let accounting = abilities.accounting {
      ledger.setOthers(accounting.outside(heaps: [], resident: ledger.counts.resident).driver)
    }
    recordLimit()
  }
}
