/// Growing where a heap is held whole: on Metal, and everywhere under the `mps` policy.
struct WholeHeaps {
  private let source: HeapSource
  private let buffers: (any BufferMaking)?
  private let traits: DeviceTraits

  init(device: any Device) {
    source = HeapSource(device: device)
    buffers = device as? any BufferMaking
    traits = device.traits
  }

  func grow(
    _ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger,
    _ budget: inout GrowthBudget
  ) throws(DeviceError) -> Ref<Block>? {
    dissolveIdleBuffers(in: growth.arena, &store)
    if let block = try place(growth, &store, &ledger) { return block }

    let (request, policy, heldBefore) = (growth.request, growth.policy, ledger.counts.held)
    let smallest = request.size.roundedUp(to: traits.pageSize)
    // A giant's heap that is in use cannot be released anyway, so its gap beats a new peak.
    if let gap = growth.arena.free.blocks(atLeast: request.size).first(where: { !$0.heap.isEmpty }),
      !budget.affordsHeap(of: smallest, replacing: store.emptyBytes, store, ledger)
    {
      return try claim(request, in: gap, &store, &ledger)
    }
    let isUnderPressure = heldBefore + smallest > ledger.lowWatermark || growth.backing == .spill
    if policy.purgesBeforeGrowing || isUnderPressure {
      for arena in store.arenas { dissolveIdleBuffers(in: arena, &store) }
      releaseEmptyHeaps(for: growth, all: isUnderPressure, &store, &ledger, &budget)
    }
    let room = ledger.room(for: growth.backing, within: growth.ceiling)
    // A pinned heap is better than paging or failing.
    guard smallest <= room else { return try place(growth, mayPin: true, &store, &ledger) }

    let ideal = policy.heapSize(
      for: request, held: heldBefore, isUnderPressure: isUnderPressure,
      replacesOthers: ledger.counts.held < heldBefore)
    let preferred = min(ideal, traits.maxBufferLength).roundedUp(to: traits.pageSize)
    if preferred > smallest, preferred <= room, !traits.oneBlockPerHeap,
      let free = try? add(preferred, to: growth.arena, &store, &ledger)
    {
      return try claim(request, in: free, &store, &ledger)
    }
    let free: Ref<Block>
    do {
      free = try add(smallest, to: growth.arena, &store, &ledger)
    } catch {
      guard let block = try place(growth, mayPin: true, &store, &ledger) else { throw error }
      return block
    }
    return try claim(request, in: free, &store, &ledger)
  }

  /// Takes the free block that suits the request best, if one does.
  func place(
    _ growth: Growth, mayPin: Bool = false, _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) -> Ref<Block>? {
    let request = growth.request
    guard var free = growth.arena.free.bestFit(request.size) else { return nil }
    if traits.oneBlockPerHeap {
      guard free.size <= request.size * 2 + traits.pageSize else { return nil }
      return try claim(request, in: free, &store, &ledger)
    }
    let (policy, held) = (growth.policy, ledger.counts.held)
    if !mayPin, policy.wouldPin(free.heap, with: request, held: held) {
      let others = growth.arena.free.blocks(atLeast: request.size)
      guard
        let other = others.first(where: { !policy.wouldPin($0.heap, with: request, held: held) })
      else { return nil }
      free = other
    }
    if request.kind.isLarge, free.heap.isEmpty,
      mergeEmptyHeaps(like: free.heap, growth, &store, &ledger)
    {
      guard let best = growth.arena.free.bestFit(request.size) else { return nil }
      free = best
    }
    return try claim(request, in: free, &store, &ledger)
  }

  func dissolveIdleBuffers(in arena: Ref<Arena>, _ store: inout BlockStore) {
    for block in arena.idle.blocks() {
      store.unpark(block)
      buffers?.releaseBuffer(block.address)
      store.release(block)
    }
  }

  /// Releases those that the program has outgrown, and as many more as keep the new heap within the
  /// peak and the limits. The rest stay, since making a heap again takes time.
  private func releaseEmptyHeaps(
    for growth: Growth, all: Bool, _ store: inout BlockStore, _ ledger: inout Ledger,
    _ budget: inout GrowthBudget
  ) {
    guard !growth.isCapturing else { return }
    let (size, before) = (growth.request.size.roundedUp(to: traits.pageSize), ledger.counts.held)
    for arena in store.arenas where arena.backing == growth.backing && !arena.isPrivate {
      for heap in arena.emptyHeaps {
        let isOutgrown = heap.held < size && !budget.expectsSameSizes
        if all || isOutgrown || size > ledger.room(for: growth.backing, within: growth.ceiling)
          || !budget.affordsHeap(of: size, replacing: 0, store, ledger)
        {
          source.release(heap, &store, &ledger)
        }
      }
    }
    guard ledger.counts.held < before else { return }
    ledger.countPurge(of: before - ledger.counts.held)
    budget.payForReleasingHeaps(of: before - ledger.counts.held, ledger)
  }

  private func add(
    _ size: Int, to arena: Ref<Arena>, _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) -> Ref<Block> {
    try source.addHeap(size: size, to: arena, byPages: false, &store, &ledger)
  }

  private func claim(
    _ request: Request, in free: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) -> Ref<Block> {
    let size = traits.oneBlockPerHeap ? free.size : request.size
    let block = store.claim(free, at: free.offset, size: size)
    guard let buffers else { return block }
    var extent = block.extent
    extent.length = min(size, traits.maxBufferLength)
    do {
      block.address = try buffers.makeBuffer(extent)
    } catch {
      store.release(block)
      throw error
    }
    ledger.countBufferMade()
    return block
  }

  /// Trades small empty heaps for one of the same total size. False if it changed nothing.
  ///
  /// Growing in small steps keeps the first peak tight, but each heap wastes its tail on every
  /// later one. The time to mend that is when the program starts to fill them again.
  private func mergeEmptyHeaps(
    like first: Ref<Heap>, _ growth: Growth, _ store: inout BlockStore, _ ledger: inout Ledger
  ) -> Bool {
    let target = min(growth.policy.mergedHeapSize(held: ledger.counts.held), traits.maxBufferLength)
    guard first.held <= target / Tuning.fewestMergedHeaps, !growth.isCapturing else { return false }
    let firstSize = first.held
    func total(visiting visit: (Ref<Heap>) -> Void) -> Int {
      var total = firstSize
      for heap in growth.arena.emptyHeaps
      where heap != first && heap.held <= min(target / Tuning.fewestMergedHeaps, target - total) {
        total += heap.held
        visit(heap)
      }
      return total
    }
    guard total(visiting: { _ in }) > target / 2 else { return false }
    let size = total { source.release($0, &store, &ledger) }
    source.release(first, &store, &ledger)
    // If the device refuses, the request goes on down the ladder.
    _ = try? add(size, to: growth.arena, &store, &ledger)
    return true
  }
}
