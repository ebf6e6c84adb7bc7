import HeapCore

/// Keeps what a GPU's job holds on the host near its excess. Those pages cannot swap, and are slow
/// to make.
struct HostRoom {
  private var mostExcess = 0
  /// Lasting blocks that had left before the plan was made, and that it has no use for.
  private var strays: [BlockID] = []
  /// Blocks that the plan has leave, and that wait for a stray's place.
  private(set) var waiting: [(block: BlockID, method: MethodID)] = []

  mutating func note(_ load: Load) {
    mostExcess = max(mostExcess, load.footprint + load.transient - load.room)
  }

  mutating func startPlan(strays: [BlockID]) { (self.strays, waiting) = (strays, []) }

  /// True if a block that has no copy must wait before it leaves.
  mutating func postpones(_ block: BlockID, by method: MethodID, _ residency: Residency) -> Bool {
    guard hasStrays(residency), residency.entries[block]?.isClean == false else { return false }
    waiting.append((block, method))
    return true
  }

  /// Those that have been used since can no longer leave as planned.
  mutating func noteUse(of block: BlockID) { waiting.removeAll { $0.block == block } }

  /// The next that has waited, if there is a place for it now.
  mutating func nextToLeave(_ residency: inout Residency, keeping planned: IntSet<BlockID>)
    -> (block: BlockID, method: MethodID)?
  {
    while let (block, _) = waiting.first {
      guard let entry = residency.entries[block], entry.place == .resident else {
        waiting.removeFirst()
        continue
      }
      let hasRoom = makeRoom(for: entry.size, in: &residency, keeping: planned)
      return hasRoom || !hasStrays(residency) ? waiting.removeFirst() : nil
    }
    return nil
  }

  /// Discards copies that only might save a write. False if that was not enough.
  @discardableResult
  func makeRoom(for size: Int, in residency: inout Residency, keeping planned: IntSet<BlockID>)
    -> Bool
  {
    let allowed = mostExcess + mostExcess / Tuning.spareCopiesDivisor + Tuning.windowBlocks * size
    guard residency.farBytes + size > allowed else { return true }
    var spare = residency.copied.all.compactMap { block in
      planned.contains(block) ? nil : residency.entries[block].map { (abs($0.size - size), block) }
    }
    // One of the same size leaves a place that needs no pages mapped.
    spare.sort(by: <)
    for (_, block) in spare where residency.farBytes + size > allowed {
      residency.noteWrite(to: block)
    }
    return residency.farBytes + size <= allowed
  }

  private mutating func hasStrays(_ residency: Residency) -> Bool {
    while let block = strays.last, residency.entries[block]?.place ?? .resident == .resident {
      strays.removeLast()
    }
    return !strays.isEmpty
  }
}
