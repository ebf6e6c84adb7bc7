import HeapCore

/// Which new blocks spill, of those that will not be able to move.
///
/// For such a block the only interval is its whole life, and the price is being read across the
/// link. Spilling whatever comes after the limit pays the most for the least room: temporaries, and
/// small weights that a kernel reads many times. So after one rise and fall of a program that
/// repeats itself, the cheapest intervals are taken early enough that all other blocks fit.
struct Placement {
  var sites = AllocationSites()
  /// The sites that may spill, each with the size of its blocks when it was chosen.
  private var chosen: [AllocationSites.Site: Int] = [:]
  /// What was live throughout, and what else had to be resident at the peak.
  private var (base, others) = (0, 0)
  private var recentExcess = 0
  private(set) var hasSpilled = false

  func shouldSpill(_ size: Int, limit: Int) -> Bool {
    guard let plannedSize = chosen[sites.site(of: size)] else { return false }
    // The rest of this rise is taken to scale as this block does.
    let others = min(Double(others) * Double(size) / Double(plannedSize), Double(limit))
    return sites.markedBytes + size > limit - limit / Tuning.partPagesDivisor - base - Int(others)
  }

  /// `change.used` leaves out what is offloaded.
  mutating func note(_ change: Change, limit: Int, isMovable: (Address) -> Bool) {
    guard change.size == 0 else {
      hasSpilled = hasSpilled || change.isSpilled
      let staysResident = !change.isSpilled && chosen[sites.site(of: change.size)] != nil
      return sites.noteAllocation(change, isMarked: staysResident)
    }
    guard let cycle = sites.noteFree(change, limit: limit, isMovable: isMovable) else { return }
    recentExcess = max(cycle.peak - limit, recentExcess - recentExcess / Tuning.excessMarginDivisor)
    if cycle.isWhole { plan(for: cycle) }
  }

  private mutating func plan(for cycle: AllocationSites.Cycle) {
    let intervals = cycle.lasting.enumerated().map { index, site in
      // A product reads its operands over and over, and the smaller ones most.
      let merit = site.largest * (site.feedsElementwise ? Tuning.elementwiseAdvantage : 1)
      return Interval(block: index, size: site.bytes, stretch: 0..<1, rank: .init(merit: merit))
    }
    var profile = Profile([recentExcess + recentExcess / Tuning.excessMarginDivisor])
    // Equals are all taken, as only the blocks that come too late to fit will spill.
    let lowest = profile.lower(to: 0, by: intervals).map { $0.rank }.min()
    let taken = intervals.filter { interval in lowest.map { interval.rank >= $0 } ?? false }
    chosen = taken.reduce(into: [:]) {
      $0[cycle.lasting[$1.block].site] = cycle.lasting[$1.block].largest
    }
    base = min(cycle.trough, cycle.peak)
    others = max(0, taken.reduce(cycle.peak - base) { $0 - $1.size })
  }
}

extension Planner {
  /// For a request that nothing can move aside for. `isFollowed` says whether it matters which
  /// blocks spill.
  mutating func placeBeyondLimit(_ demand: Demand, isFollowed: Bool) -> Remedy {
    let (limit, isFirst) = (demand.counts.limit, placement?.hasSpilled != true)
    hasSpilled = true
    if isFollowed && placement == nil { placement = Placement() }
    // A block that takes most of the room, such as a server's cache, spills only its excess. In a
    // loop its heap would be made afresh each time, so that is only for the block that begins it.
    let room = limit - demand.counts.resident - limit / Tuning.temporariesDivisor
    let isSplit =
      isFirst && !demand.counts.exceedingSystemRAM && !demand.isInPrivatePool
      && room >= min(limit / Tuning.splitDivisor, Tuning.splitBytes)
    return .spill(residentBytes: isSplit ? room : 0)
  }

  /// For a request that has yet to look for room.
  func place(_ demand: Demand) -> Remedy {
    !demand.isInPrivatePool
      && placement?.shouldSpill(demand.size, limit: demand.counts.limit) == true
      ? .spill(residentBytes: 0) : .none
  }

  mutating func note(_ change: Change, limit: Int) {
    var change = change
    change.used -= residency.offloadedBytes
    placement?.note(change, limit: limit) { [residency] in
      residency.block(at: $0).flatMap { residency.entries[$0] }?.isMovable == true
    }
    if placement?.sites.isObsolete(limit: limit) == true { placement = nil }
  }
}
