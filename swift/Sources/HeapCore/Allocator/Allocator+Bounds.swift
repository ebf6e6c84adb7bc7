/// Near a bound that the whole process is held to, such as a container's.
extension Allocator {
  /// The rung before paging begins. The rest of the process may have shrunk a moment ago.
  func growOnFreshLimit(_ attempt: inout Attempt) -> Ref<Block>? {
    guard let device = abilities.reserving, !ledger.counts.exceedingSystemRAM else { return nil }
    let stale = ledger.counts.limit
    device.forgetCapacity()
    refreshLimit()
    return ledger.counts.limit > stale ? grow(&attempt, within: ledger.counts.limit) : nil
  }

  /// The ladder's last rung. A job that cannot page may still fit where stock's would.
  func lastResort(_ attempt: inout Attempt) -> Ref<Block>? {
    guard settings.permitExceedingSystemRAM, let device = abilities.reserving else { return nil }
    if abilities.files?.releaseUnusedFiles(thorough: true) == true, let block = page(&attempt) {
      return block
    }
    // Stock would have the spilled blocks in RAM too, and paging them needs that room.
    let paged = ledger.counts.spilled + (abilities.adopting?.adoptedBytes ?? 0)
    let capacity = device.capacityIntoReserve(resident: ledger.counts.resident) - paged
    let ceiling = min(settings.memoryLimit ?? unlimited, capacity)
    guard ceiling > ledger.counts.limit, attempt.isPagingRefused != true else { return nil }
    // Should this fail too, why paging did is still what the user needs to know.
    var last = attempt
    return grow(&last, within: ceiling)
  }

  /// Whether a freed block may stay with its thread, where no free would see it.
  @inline(__always)
  func mayCacheUnseen(_ size: Int) -> Bool {
    ledger.counts.resident <= cacheLimit.watermark || size <= Tuning.leastCache
  }

  /// Follows the device's latest `capacity`.
  func updateCacheLimit() {
    if let device = abilities.reserving { cacheLimit.update(device.ceilings) }
  }

  /// Gives back the idle pages that the rest of the process could need.
  func trimCache() {
    updateCacheLimit()
    guard ledger.counts.resident > cacheLimit.watermark else { return }
    let allowed = cacheLimit.bytes(beside: store.residentTaken)
    let idle = idleResidentBytes(ifMoreThan: allowed)
    guard abilities.reserving?.ceilings.countsAddresses != true else {
      // Only a heap that goes whole gives its addresses back.
      if idle > allowed || ledger.counts.held - store.used > allowed && hasEmptyHeap { purge() }
      return
    }
    if idle > allowed { purge(.resident, wanted: idle - allowed) }
  }

  /// A look by the background thread, as others may be taking the room. Returns how soon it wants
  /// another.
  func followBounds(at now: Int) -> Int {
    guard ledger.counts.resident > cacheLimit.watermark,
      idleResidentBytes(ifMoreThan: Tuning.leastCache) > Tuning.leastCache
    else { return unlimited }
    if cacheLimit.isLookDue(at: now) {
      refreshLimit()
      shedToLimit()
      cacheLimit.noteLook(at: now, resident: ledger.counts.resident)
    }
    return cacheLimit.timeToLook(at: now)
  }

  private var hasEmptyHeap: Bool { store.allHeaps.contains { $0.isEmpty && !$0.arena.isPrivate } }

  /// What a purge could give back. It takes a search, so it is 0 where it cannot be more than that.
  private func idleResidentBytes(ifMoreThan bytes: Int) -> Int {
    guard ledger.counts.resident - store.residentTaken > bytes else { return 0 }
    let inWholeHeaps = store.arenas.filter {
      $0.backing == .resident && !$0.isPaged && !$0.isPrivate
    }
    .reduce(0) { $1.emptyHeaps.reduce($0) { $0 + $1.held } }
    return inWholeHeaps + store.idleBytes(.resident, upTo: unlimited, orBusyOn: nil)
  }
}
