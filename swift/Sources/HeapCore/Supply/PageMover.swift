/// Commits, moves and drops pages, and keeps the store and the ledger in step with the device.
struct PageMover {
  let device: any PageCommitting

  func commit(
    _ pages: Range<Int>, in heap: Ref<Heap>, _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) {
    ledger.countDeviceCall()
    try device.commit(heap.extent(pages))
    mark(pages, in: heap, held: true, &store, &ledger)
  }

  func decommit(_ run: IdleRun, _ store: inout BlockStore, _ ledger: inout Ledger)
    throws(DeviceError)
  {
    ledger.countDeviceCall()
    try device.decommit(run.extent)
    mark(run.bytes, in: run.heap, held: false, &store, &ledger)
  }

  /// Returns how many bytes from the run's start it moved to that offset of the block's heap.
  func move(
    _ run: IdleRun, under block: Ref<Block>, at offset: Int, _ store: inout BlockStore,
    _ ledger: inout Ledger
  ) -> Int {
    let target = offset..<offset + run.bytes.count
    let moved = device.move(run.extent, to: block.heap.extent(target), busyOn: run.busyOn)
    mark(run.bytes.prefix(moved), in: run.heap, held: false, &store, &ledger)
    mark(target.prefix(moved), in: block.heap, held: true, &store, &ledger)
    // Should the request fail after all, the pages are still busy at their new address.
    if run.busyOn != nil { block.arena.lane.progress.stamp(block) }
    return moved
  }

  func mark(
    _ pages: Range<Int>, in heap: Ref<Heap>, held: Bool, _ store: inout BlockStore,
    _ ledger: inout Ledger
  ) {
    store.mark(pages, in: heap, held: held)
    ledger.countHeld(held ? pages.count : -pages.count, heap.memory.backing)
  }
}
