/// Committed pages that lie wholly inside a free block.
struct IdleRun {
  var heap: Ref<Heap>
  var bytes: Range<Int>
  /// The stream whose queued work may still use them.
  var busyOn: Stream?
}

/// Growing page by page, and never while idle pages could serve instead.
extension Allocator {
  func growByPages(_ request: Request, in arena: Ref<Arena>, within ceiling: Int)
    throws(DeviceError) -> Ref<Block>?
  {
    // A few scattered empty slabs would pin a whole page each.
    if request.isLarge { releaseEmptySlabs() }
    let room = max(0, room(for: arena.backing, within: ceiling))
    guard request.size <= room + counters.held - used else { return nil }
    let (free, offset) =
      traits.ordering == .streams
      ? try steadySpot(for: request.span, in: arena)
      : try cheapestSpot(for: request.span, in: arena)
    // Claiming first keeps the block's own pages from counting as idle.
    let block = claim(free, at: offset, for: request)
    do {
      if try commitPages(under: block, room: room) { return block }
    } catch {
      unclaim(block)
      throw error
    }
    unclaim(block)
    return nil
  }

  /// Idle pages, the highest first: placement favours low offsets, so those are missed the least.
  /// Pages that are busy count only if it is on `stream`.
  func idleRuns(_ backing: Backing, wanted: Int, orBusyOn stream: Stream? = nil) -> [IdleRun] {
    guard captureDepth == 0, wanted > 0 else { return [] }
    var runs: [IdleRun] = []
    for arena in arenas where arena.backing == backing && !arena.isPrivate && !arena.isInherited {
      for block in arena.unusedBlocks(atLeast: traits.pageSize) {
        let busyOn = block.awaitsStream ? arena.lane.stream : nil
        guard let pages = block.heap.pages, busyOn == nil || busyOn == stream else { continue }
        for bytes in pages.runs(committed: true, in: wholePages(in: block)) {
          runs.append(IdleRun(heap: block.heap, bytes: bytes, busyOn: busyOn))
        }
      }
    }
    runs.sort { $0.bytes.upperBound > $1.bytes.upperBound }
    var remaining = wanted.roundedUp(to: traits.pageSize)
    return runs.compactMap { run in
      guard remaining > 0 else { return nil }
      let bytes = run.bytes.suffix(remaining)
      remaining -= bytes.count
      return IdleRun(heap: run.heap, bytes: bytes, busyOn: run.busyOn)
    }
  }

  /// Every page that the bytes touch.
  func pageSpan(under bytes: Range<Int>) -> Range<Int> {
    let start = bytes.lowerBound.roundedDown(to: traits.pageSize)
    return start..<bytes.upperBound.roundedUp(to: traits.pageSize)
  }

  /// The pages that the block shares with no neighbour.
  func wholePages(in block: Ref<Block>) -> Range<Int> {
    let start = block.offset.roundedUp(to: traits.pageSize)
    return start..<max(start, block.end.roundedDown(to: traits.pageSize))
  }

  func decommit(_ bytes: Range<Int>, in heap: Ref<Heap>) throws(DeviceError) {
    counters.deviceCalls += 1
    try device.decommit(heap.extent(bytes))
    mark(bytes, in: heap, committed: false)
  }

  func mark(_ bytes: Range<Int>, in heap: Ref<Heap>, committed: Bool) {
    heap.pointer.pointee.pages?.mark(bytes, committed: committed)
    countHeld(committed ? bytes.count : -bytes.count, in: heap)
  }

  /// Returns how many bytes from the run's start it moved to that offset of the block's heap.
  @discardableResult
  func move(_ run: IdleRun, under block: Ref<Block>, at offset: Int) -> Int {
    let target = offset..<offset + run.bytes.count
    let moved = device.move(
      run.heap.extent(run.bytes), to: block.heap.extent(target), busyOn: run.busyOn)
    mark(run.bytes.prefix(moved), in: run.heap, committed: false)
    mark(target.prefix(moved), in: block.heap, committed: true)
    // Should the request fail after all, the pages are still busy at their new address.
    if run.busyOn != nil { block.arena.lane.stamp(block) }
    return moved
  }

  /// Where in the arena's free space the fewest pages are missing.
  private func cheapestSpot(for size: Int, in arena: Ref<Arena>) throws(DeviceError)
    -> (block: Ref<Block>, offset: Int)
  {
    var best: (block: Ref<Block>, offset: Int, missing: Int)?
    for block in arena.free.blocks(atLeast: size).prefix(32) {
      let runs = block.heap.heldRanges(in: block.offset..<block.end).prefix(16)
      for offset in [block.offset] + runs.map({ min($0.lowerBound, block.end - size) }) {
        let missing = block.heap.pages?.missingBytes(offset: offset, size: size) ?? 0
        if missing == 0 { return (block, offset) }
        if missing < best?.missing ?? .max { best = (block, offset, missing) }
      }
    }
    if let best { return (best.block, best.offset) }
    return (try reserveHeap(for: size, in: arena), 0)
  }

  /// Reserves generously, as one range fragments least, but settles for less under `ulimit -v`.
  func reserveHeap(for size: Int, in arena: Ref<Arena>) throws(DeviceError) -> Ref<Block> {
    let smallest = size.roundedUp(to: traits.pageSize)
    var preferred = (traits.reservation ?? 0) / (arena.isLarge ? 1 : 16)
    while preferred > smallest {
      let size = preferred.roundedUp(to: traits.pageSize)
      if let free = try? addHeap(size: size, to: arena, byPages: true) { return free }
      preferred /= 4
    }
    return try addHeap(size: smallest, to: arena, byPages: true)
  }

  /// False if that would take more than `room` new bytes.
  private func commitPages(under block: Ref<Block>, room: Int) throws(DeviceError) -> Bool {
    let (heap, backing) = (block.heap, block.arena.backing)
    guard let pages = heap.pages else { return true }
    let span = pageSpan(under: block.offset..<block.end)
    if backing == .spill { try recycleSpilledPages(under: block) }
    if traits.ordering == .streams { bringPagesBack(to: block, span: span) }
    let missing = (heap.pages ?? pages).missingBytes(offset: block.offset, size: block.size)
    let spare = min(room, spareBytes(for: block, missing: missing))
    let donors = idleRuns(backing, wanted: missing - spare, orBusyOn: block.arena.lane.stream)
    guard donors.reduce(missing, { $0 - $1.bytes.count }) <= room else { return false }

    let heldBefore = counters.held
    for donor in donors { try transfer(donor, to: block, span: span) }
    let gaps = pages.runs(committed: false, in: span)
    guard gaps.reduce(counters.held - heldBefore, { $0 + $1.count }) <= room else { return false }
    for gap in gaps {
      counters.deviceCalls += 1
      try device.commit(heap.extent(gap))
      mark(gap, in: heap, committed: true)
    }
    return true
  }

  /// Moves the donor's pages into the gaps of `span`, or else gives them back to make room.
  private func transfer(_ donor: IdleRun, to block: Ref<Block>, span: Range<Int>)
    throws(DeviceError)
  {
    var rest = donor.bytes
    for gap in block.heap.pages?.runs(committed: false, in: span) ?? [] where !rest.isEmpty {
      let length = min(gap.count, rest.count)
      counters.deviceCalls += 1
      let part = IdleRun(heap: donor.heap, bytes: rest.prefix(length), busyOn: donor.busyOn)
      let moved = move(part, under: block, at: gap.lowerBound)
      noteRemapped(moved, under: block)
      rest = rest.dropFirst(moved)
      if moved < length { break }
    }
    if !rest.isEmpty && donor.busyOn == nil { try decommit(rest, in: donor.heap) }
  }
}
