/// Committed pages that lie wholly inside an unused block.
struct IdleRun {
  var heap: Ref<Heap>
  var bytes: Range<Int>
  /// The stream whose queued work may still use them.
  var busyOn: Stream?

  var extent: Extent { heap.extent(bytes) }

  init(_ bytes: Range<Int>, in block: Ref<Block>) {
    (heap, self.bytes) = (block.heap, bytes)
    busyOn = block.awaitsStream ? block.arena.lane.stream : nil
  }
}

/// Finding memory that could serve elsewhere. What is busy counts only if it is on `stream`.
extension BlockStore {
  /// Placement favours low offsets, so the highest pages are missed the least.
  func highestIdleRun(_ backing: Backing, orBusyOn stream: Stream? = nil) -> IdleRun? {
    var highest: IdleRun?
    for heap in allHeaps where heap.arena.lendsPages(backing) {
      let end = heap.memory.base + Address(heap.memory.size)
      guard let block = heap.arena.spareBlock(below: end, orBusyOn: stream), block.heap == heap,
        let bytes = block.heap.pages?.lastCommittedRun(in: block.wholePages),
        bytes.upperBound > highest?.bytes.upperBound ?? 0
      else { continue }
      highest = IdleRun(bytes, in: block)
    }
    return highest
  }

  /// Of the resident heaps that could be released just now.
  var emptyBytes: Int {
    arenas.reduce(0) { total, arena in
      guard arena.backing == .resident, !arena.isPrivate else { return total }
      return arena.emptyHeaps.reduce(total) { $0 + $1.held }
    }
  }

  /// The unused bytes of resident pages that large blocks partly use, which cannot serve elsewhere.
  var strandedBytes: Int {
    var bytes = 0
    for arena in arenas where arena.kind.isLarge && arena.lendsPages(.resident) {
      for block in arena.free.blocks() {
        bytes += block.heap.heldBytes(in: block.bytes) - block.heap.heldBytes(in: block.wholePages)
      }
    }
    return bytes
  }

  /// It stops counting at `wanted`.
  func idleBytes(_ backing: Backing, upTo wanted: Int, orBusyOn stream: Stream?) -> Int {
    var found = 0
    for arena in arenas where arena.lendsPages(backing) {
      var bound = Address.max
      while found < wanted, let block = arena.spareBlock(below: bound, orBusyOn: stream) {
        found += block.heap.heldBytes(in: block.wholePages)
        bound = block.extent.start
      }
    }
    return found
  }

  /// The idle pages from the one at `address` on, if that one is idle.
  func idleRun(from address: Address, _ backing: Backing, orBusyOn stream: Stream?) -> IdleRun? {
    for arena in arenas where arena.lendsPages(backing) {
      guard let block = arena.spareBlock(below: address + 1, orBusyOn: stream),
        block.heap.extent(block.wholePages).holds(address)
      else { continue }
      let rest = Int(address - block.heap.memory.base)..<block.wholePages.upperBound
      guard let bytes = block.heap.pages?.firstRun(committed: true, in: rest),
        bytes.lowerBound == rest.lowerBound
      else { return nil }
      return IdleRun(bytes, in: block)
    }
    return nil
  }
}

extension Ref<Arena> {
  /// Those that no queued work uses. The loop's body may remove the heap that it was given.
  var emptyHeaps: some Sequence<Ref<Heap>> {
    sequence(state: (bound: Address.max, paged: isPaged ? self.heaps.first : nil)) {
      state -> Ref<Heap>? in
      // Heaps of pages are few, and an empty one may have no page to list it by.
      while let heap = state.paged {
        (state.paged, state.bound) = (heap.next, 0)
        if heap.isEmpty && heap.firstBlock?.awaitsStream == false { return heap }
      }
      guard let block = spareBlock(below: state.bound, orBusyOn: nil) else { return nil }
      state.bound = block.extent.start
      return block.heap
    }
  }

  /// Whether its idle memory may go elsewhere.
  func lendsPages(_ backing: Backing) -> Bool {
    self.backing == backing && isPaged && !isPrivate && !self.isInherited
  }

  fileprivate func spareBlock(below bound: Address, orBusyOn stream: Stream?) -> Ref<Block>? {
    let epoch = self.lane.stream == stream ? .max : self.lane.progress.passedEpoch
    return self.spare.highest(below: bound, upToEpoch: epoch)
  }
}
