/// Takes memory from the device, and gives it back. It comes by pages where the device and the
/// policy allow, and otherwise as whole heaps.
struct Supply: ~Copyable {
  private let device: any Device
  private let source: HeapSource
  private let pages: Pages?
  private let wholeHeaps: WholeHeaps

  init(device: any Device) {
    self.device = device
    source = HeapSource(device: device)
    pages = (device as? any PageCommitting).map(Pages.init)
    wholeHeaps = WholeHeaps(device: device)
  }

  func growsByPages(under policy: Policy) -> Bool { pages != nil && policy.commitsPages }

  /// Nil if it would pass a limit.
  func grow(
    _ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger,
    _ budget: inout GrowthBudget
  ) throws(DeviceError) -> Ref<Block>? {
    if let pages, growth.policy.commitsPages {
      return try pages.grow(growth, &store, &ledger, &budget)
    }
    return try wholeHeaps.grow(growth, &store, &ledger, &budget)
  }

  /// How much of the block would lack pages, at its best place.
  func fewestMissingBytes(_ growth: Growth, _ store: borrowing BlockStore) -> Int {
    guard let (block, offset) = pages?.cheapestSpot(growth, store) else { return unlimited }
    return block.heap.pages?.missingBytes(offset: offset, size: growth.request.span) ?? 0
  }

  /// Makes a buffer object in a heap that is held already.
  func placeBuffer(_ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger)
    -> Ref<Block>?
  {
    try? wholeHeaps.place(growth, &store, &ledger)
  }

  /// Releases the objects of idle parked blocks, so that their ranges can merge.
  func dissolveIdleBuffers(in arena: Ref<Arena>, _ store: inout BlockStore) {
    wholeHeaps.dissolveIdleBuffers(in: arena, &store)
  }

  /// Gives back `wanted` idle bytes, or as many as it can.
  func giveBack(_ backing: Backing, wanted: Int, _ store: inout BlockStore, _ ledger: inout Ledger)
  {
    let goal = ledger.counts.held - wanted
    // An empty heap of pages can shrink by the page, so it goes whole only when all is wanted.
    if wanted > ledger.counts.held { source.releaseEmptyHeaps(backing, &store, &ledger) }
    pages?.decommit(backing, wanted: ledger.counts.held - goal, &store, &ledger)
    source.releaseEmptyHeaps(backing, wanted: ledger.counts.held - goal, &store, &ledger)
  }

  /// Live blocks included. Nothing may use the store afterwards.
  func releaseEverything(_ store: borrowing BlockStore) {
    let buffers = device as? any BufferMaking
    for heap in store.allHeaps {
      for block in heap.blocks where !block.isUnused { buffers?.releaseBuffer(block.address) }
      device.releaseHeap(heap.memory)
    }
  }
}
