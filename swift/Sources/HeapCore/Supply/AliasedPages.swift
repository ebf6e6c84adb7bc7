/// Placing blocks where a page that moves stays mapped at its old address, as on CUDA.
///
/// Mapping a page is dear there, and moving one back is free. So blocks go where they would if
/// every page were committed, which makes a loop ask for the same addresses each time round, and
/// missing pages come back from where they went.
struct AliasedPages {
  let device: any PageAliasing

  /// The best fit, going around addresses that queued work still needs for another page. Waiting
  /// for that work instead could deadlock a program whose streams wait for other processes.
  func steadySpot(_ growth: Growth, _ store: borrowing BlockStore)
    -> (block: Ref<Block>, offset: Int)?
  {
    let (free, size) = (growth.arena.free, growth.request.span)
    if let best = free.bestFit(size), let offset = clearOffset(in: best, growth, store) {
      return (best, offset)
    }
    for block in free.blocks(atLeast: size).prefix(Tuning.placeCandidates) {
      if let offset = clearOffset(in: block, growth, store) { return (block, offset) }
    }
    guard let largest = free.largest else { return nil }
    return clearOffset(in: largest, growth, store).map { (largest, $0) }
  }

  /// Fills the gaps under a new block with the idle pages that are still mapped there.
  func bringPagesBack(
    to block: Ref<Block>, _ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger
  ) {
    let (heap, pageSize) = (block.heap, growth.arena.pageSize)
    for gap in heap.runs(held: false, in: heap.pageSpan(under: block.bytes)) {
      var rest = gap
      while !rest.isEmpty {
        let start = heap.extent(rest).start
        var length = pageSize
        if let page = device.page(aliasedAt: start), var run = idleRun(from: page, growth, store) {
          while length < min(rest.count, run.bytes.count),
            device.page(aliasedAt: start + Address(length)) == page + Address(length)
          {
            length += pageSize
          }
          run.bytes = run.bytes.prefix(length)
          _ = PageMover(device: device).move(
            run, under: block, at: rest.lowerBound, &store, &ledger)
        }
        rest = rest.dropFirst(length)
      }
    }
  }

  /// The last page under a block at that offset whose address queued work needs for another page.
  func obstacle(at offset: Int, in heap: Ref<Heap>, _ growth: Growth, _ store: borrowing BlockStore)
    -> Int?
  {
    let span = heap.pageSpan(under: offset..<offset + growth.request.span)
    var obstacle: Int?
    for gap in heap.runs(held: false, in: span) {
      for place in stride(from: gap.lowerBound, to: gap.upperBound, by: growth.arena.pageSize) {
        let address = heap.memory.base + Address(place)
        guard let page = device.page(aliasedAt: address) else { continue }
        let canReturn = !heap.extent(span).holds(page) && idleRun(from: page, growth, store) != nil
        if !canReturn && (growth.isCapturing || device.isAliasInUse(at: address)) {
          obstacle = place
        }
      }
    }
    return obstacle
  }

  private func clearOffset(in block: Ref<Block>, _ growth: Growth, _ store: borrowing BlockStore)
    -> Int?
  {
    var offset = block.offset
    while offset + growth.request.span <= block.end {
      guard let obstacle = obstacle(at: offset, in: block.heap, growth, store) else {
        return offset
      }
      offset = obstacle + growth.arena.pageSize
    }
    return nil
  }

  private func idleRun(from page: Address, _ growth: Growth, _ store: borrowing BlockStore)
    -> IdleRun?
  {
    growth.isCapturing
      ? nil : store.idleRun(from: page, growth.backing, orBusyOn: growth.request.stream)
  }
}
