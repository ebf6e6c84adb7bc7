/// Asking the `Reclaimer` for room.
extension Allocator {
  /// The one place that calls it. The lock is let go meanwhile, so nothing that the ladder has seen
  /// before holds afterwards.
  func ask(for need: Demand.Need, _ attempt: inout Attempt) -> Remedy {
    let (request, permitsPaging) = (attempt.request, settings.permitExceedingSystemRAM)
    let veto = ledger.counts.exceedingSystemRAM ? nil : pagingCallback
    guard reclaimer != nil || veto != nil, permitsPaging || need != .room else { return .none }
    let demand = Demand(
      need: need, counts: ledger.counts,
      mayMoveBlocks: !inFlight.isCapturing && ledger.counts.live + request.size <= ledger.hardLimit,
      request: request)
    func isRefused() -> Bool {
      attempt.isPagingRefused = attempt.isPagingRefused ?? veto?(request.requested)
      return attempt.isPagingRefused == true
    }

    lock.unlock()
    var remedy = need == .room && isRefused() ? .none : reclaimer?.makeRoom(for: demand) ?? .none
    if case .spill = remedy, !permitsPaging || isRefused() { remedy = .none }
    lock.lock()

    if need == .room { watchlist.hasMadeRoom = remedy == .retry }
    if need == .contiguousRoom { attempt.hasCompacted = true }
    if case .spill(let residentBytes) = remedy { attempt.residentBytes = residentBytes }
    return remedy
  }

  /// Whether the reclaimer has asked to hear of such a request. An alarm rings once.
  func takeNotice(of request: Request) -> Bool {
    guard request.kind.isLarge else { return false }
    let (bytes, limit) = (ledger.counts.live + request.size, ledger.counts.limit)
    guard let ringing = watchlist.alarms.first(where: { $0.value.rings(at: bytes, limit: limit) })
    else { return watchlist.watchesAll }
    watchlist.alarms[ringing.key] = nil
    return true
  }

  /// Whether a full device, whose blocks are moving, has room for it among its own pages, and
  /// could not have more.
  func isOnlyRearranging(for request: Request) -> Bool {
    watchlist.isCrowded
      && (isBoundBySetting
        || ledger.room(for: .resident, within: ledger.counts.limit) < traits.pageSize)
      && request.size <= ledger.counts.resident - store.residentTaken
  }

  var isBoundBySetting: Bool { ledger.counts.limit == settings.memoryLimit }

  /// Whether such a device has room for a large block only by mapping idle pages together.
  func isRoomScattered(_ attempt: Attempt) -> Bool {
    let (request, limit) = (attempt.request, ledger.counts.limit)
    return watchlist.isCrowded && !attempt.hasCompacted && request.pool == 0
      && request.size >= Tuning.fewestCompactedPages * traits.pageSize
      && request.size > ledger.room(for: .resident, within: limit)
      && request.size <= limit - store.residentTaken && !hasNearlyWholePlace(for: request)
  }

  private func hasNearlyWholePlace(for request: Request) -> Bool {
    guard let arena = store.arena(for: request) else { return false }
    abilities.streams?.beginSearch()
    let missing = supply.fewestMissingBytes(growth(request, in: arena, within: 0), store)
    return missing < Tuning.fewestCompactedPages * traits.pageSize
  }
}
