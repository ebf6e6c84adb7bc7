/// Growing page by page. Idle pages serve before new ones, unless the budget says otherwise.
struct Pages {
  private let source: HeapSource
  private let mover: PageMover
  private let aliased: AliasedPages?
  private let files: (any FileSpilling)?
  private let reservation: Int

  init(device: any PageCommitting) {
    source = HeapSource(device: device)
    mover = PageMover(device: device)
    aliased = (device as? any PageAliasing).map(AliasedPages.init)
    files = device as? any FileSpilling
    reservation = device.reservation
  }

  func grow(
    _ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger,
    _ budget: inout GrowthBudget
  ) throws(DeviceError) -> Ref<Block>? {
    let request = growth.request
    let room = max(0, ledger.room(for: growth.backing, within: growth.ceiling))
    guard request.size <= room + ledger.counts.held - store.used else { return nil }
    let spot: (block: Ref<Block>, offset: Int)? =
      if let place = growth.place {
        (place, place.offset)
      } else if let aliased {
        (growth.isPaging ? cheapestSpot(growth, store) : nil) ?? aliased.steadySpot(growth, store)
      } else {
        cheapestSpot(growth, store)
      }
    let (free, offset) = if let spot { spot } else { (try reserveHeap(growth, &store, &ledger), 0) }
    // Claiming first keeps the block's own pages from counting as idle.
    let block = store.claim(free, at: offset, size: request.size, span: request.span)
    var isFilled = false
    defer { if !isFilled { store.release(block) } }
    if growth.backing == .spill { try recycle(under: block, &store, &ledger) }
    aliased?.bringPagesBack(to: block, growth, &store, &ledger)
    isFilled = try fill(block, growth, room: room, &store, &ledger, &budget)
    return isFilled ? block : nil
  }

  /// Drops `wanted` bytes of idle pages, or as many as it can.
  func decommit(_ backing: Backing, wanted: Int, _ store: inout BlockStore, _ ledger: inout Ledger)
  {
    var remaining = wanted
    while remaining > 0, var run = store.highestIdleRun(backing) {
      run.bytes = run.bytes.suffix(remaining.roundedUp(to: run.heap.arena.pageSize))
      guard (try? mover.decommit(run, &store, &ledger)) != nil else { return }
      remaining -= run.bytes.count
    }
  }

  /// Where in the arena's free space the fewest pages are missing.
  func cheapestSpot(_ growth: Growth, _ store: borrowing BlockStore) -> (
    block: Ref<Block>, offset: Int
  )? {
    let size = growth.request.span
    // No tuple: the runtime would join its labels in a C++ string, which aborts if malloc fails.
    struct Spot {
      let missing: Int
      let order: Int
      let block: Ref<Block>
      let offset: Int
    }
    var spots: [Spot] = []
    func isClear(_ block: Ref<Block>, at offset: Int) -> Bool {
      aliased?.obstacle(at: offset, in: block.heap, growth, store) == nil
    }
    for block in growth.arena.free.blocks(atLeast: size).prefix(Tuning.placeCandidates) {
      let runs = block.heap.runs(held: true, in: block.bytes).prefix(Tuning.placeCandidates / 2)
      for offset in [block.offset] + runs.map({ min($0.lowerBound, block.end - size) }) {
        let missing = block.heap.pages?.missingBytes(offset: offset, size: size) ?? 0
        if missing == 0 { return (block, offset) }
        spots.append(Spot(missing: missing, order: spots.count, block: block, offset: offset))
      }
    }
    // Looking for obstacles takes a call for each missing page, so it comes last.
    spots.sort { ($0.missing, $0.order) < ($1.missing, $1.order) }
    return spots.first { isClear($0.block, at: $0.offset) }.map { ($0.block, $0.offset) }
  }

  /// Reserves generously, as one range fragments least, but settles for less under `ulimit -v`.
  private func reserveHeap(_ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger)
    throws(DeviceError) -> Ref<Block>
  {
    let arena = growth.arena
    let smallest = growth.request.span.roundedUp(to: arena.pageSize)
    var preferred = reservation / (arena.kind.isLarge ? 1 : Tuning.smallReservationDivisor)
    while preferred > smallest {
      let size = preferred.roundedUp(to: arena.pageSize)
      let free = try? source.addHeap(size: size, to: arena, byPages: true, &store, &ledger)
      if let free { return free }
      preferred /= 4
    }
    return try source.addHeap(size: smallest, to: arena, byPages: true, &store, &ledger)
  }

  /// Tells the device that the spilled pages wholly under a new block hold nothing worth reading.
  private func recycle(under block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger)
    throws(DeviceError)
  {
    for bytes in block.heap.runs(held: true, in: block.wholePages) {
      do {
        try files?.recycle(block.heap.extent(bytes))
      } catch {
        mover.mark(bytes, in: block.heap, held: false, &store, &ledger)
        throw error
      }
    }
  }

  /// Puts pages under all of the block. False if that would take more than `room` new bytes.
  private func fill(
    _ block: Ref<Block>, _ growth: Growth, room: Int, _ store: inout BlockStore,
    _ ledger: inout Ledger, _ budget: inout GrowthBudget
  ) throws(DeviceError) -> Bool {
    let (heap, stream) = (block.heap, growth.request.stream)
    let span = heap.pageSpan(under: block.bytes)
    let missing = span.count - heap.heldBytes(in: span)
    let allowed = budget.allowance(growth.backing, store, ledger)
    var toMove = growth.isCapturing ? 0 : missing - min(room, allowed)
    toMove = toMove.roundedUp(to: growth.arena.pageSize)
    let idle = store.idleBytes(growth.backing, upTo: toMove, orBusyOn: stream)
    guard missing - idle <= room else { return false }

    let heldBefore = ledger.counts.held
    while toMove > 0, var donor = store.highestIdleRun(growth.backing, orBusyOn: stream) {
      donor.bytes = donor.bytes.suffix(toMove)
      toMove -= donor.bytes.count
      let moved = try transfer(donor, to: block, &store, &ledger)
      budget.payForMoving(moved, under: growth.request, ledger)
    }
    let grown = ledger.counts.held - heldBefore
    guard grown + span.count - heap.heldBytes(in: span) <= room else { return false }
    for gap in heap.runs(held: false, in: span) { try mover.commit(gap, in: heap, &store, &ledger) }
    return true
  }

  /// Moves the donor's pages into the block's gaps, and returns how many bytes that was. Those
  /// that cannot move go back to the device, to make room.
  private func transfer(
    _ donor: IdleRun, to block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) -> Int {
    var rest = donor
    for gap in block.heap.runs(held: false, in: block.heap.pageSpan(under: block.bytes)) {
      var part = rest
      part.bytes = rest.bytes.prefix(gap.count)
      ledger.countDeviceCall()
      let moved = mover.move(part, under: block, at: gap.lowerBound, &store, &ledger)
      rest.bytes = rest.bytes.dropFirst(moved)
      if moved < part.bytes.count || rest.bytes.isEmpty { break }
    }
    if !rest.bytes.isEmpty && rest.busyOn == nil { try mover.decommit(rest, &store, &ledger) }
    return donor.bytes.count - rest.bytes.count
  }
}
