import CSystem
import HeapCore

/// What a forked child gets of the spill files: a private mapping, of a copy where that is cheap.
extension SpillFiles {
  /// Copying this much takes about as long as forking a process that has torch in it.
  static var mostToCopy: Int { 64.mebibytes }
  /// Each costs the child two of its mappings, of which Linux allows 65,530.
  private static var mostRuns: Int { 1024 }

  /// Readies a copy for the child that is about to be forked, so that it sees none of the
  /// parent's later writes. False if the blocks are too large for that, or for the disk.
  mutating func prepareCopy(live: some Sequence<Extent>) -> Bool {
    var total = 0
    for block in live {
      total += block.length
      if total > Self.mostToCopy { return false }
    }
    guard total > 0 else { return true }
    let runs = Self.runs(covering: live)
    total = runs.reduce(0) { $0 + $1.length }
    guard total <= Self.mostToCopy, total <= (try? room()) ?? 0 else { return false }
    childsCopy = try? SpillCopy(of: runs, in: folder, system: system)
    return childsCopy != nil
  }

  /// In a forked child: makes its writes its own. Under RLIMIT_DATA there may be no room for
  /// that, and a block is then read-only.
  mutating func isolate(live: some Sequence<Extent>) {
    let (runs, copies) = (Self.runs(covering: live), childsCopy.take()?.awaitInChild() ?? [:])
    for (base, (file, size)) in files {
      defer { system.closeFile(file) }
      let own = runs.filter { $0.heap.base == base }
      do throws(DeviceError) {
        guard !own.isEmpty else {
          // A mapping would keep the file on disk after the parent is done with it.
          try system.reserve(size, at: base)
          continue
        }
        try system.map(file: copies[base] ?? file, size, at: base, .read, isShared: false)
        for run in own { try? system.protect(run.start, run.length, .readWrite) }
      } catch {
        try? system.protect(base, size, .read)
      }
    }
    files = [:]
    copies.values.forEach(system.closeFile)
  }

  /// Whole system pages. The blocks come in order, and ever wider gaps are bridged to keep it short.
  static func runs(covering blocks: some Sequence<Extent>) -> [Extent] {
    let page = System.smallPageSize
    var (runs, widestGap) = ([Extent](), 0)
    func add(_ next: Extent) {
      guard let last = runs.last, last.heap.base == next.heap.base,
        next.offset - (last.offset + last.length) <= widestGap
      else { return runs.append(next) }
      runs[runs.count - 1].length = next.offset + next.length - last.offset
    }
    for block in blocks {
      let start = block.offset.roundedDown(to: page)
      let end = (block.offset + block.length).roundedUp(to: page)
      add(Extent(heap: block.heap, offset: start, length: end - start))
      while runs.count > mostRuns, widestGap < block.heap.size {
        let apart = runs
        (runs, widestGap) = ([], max(page, widestGap * 2))
        apart.forEach(add)
      }
    }
    return runs
  }
}
