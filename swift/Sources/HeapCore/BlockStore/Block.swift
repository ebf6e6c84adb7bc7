/// A range of a heap. A heap's blocks tile it, and no two free ones are neighbours.
struct Block: Linked {
  enum State: UInt8 {
    /// In its arena's `free` index.
    case free
    case live
    /// Unused, and kept for the block before it to grow into.
    case headroom
    /// Divided into small blocks by the slab cache.
    case slab
    /// Freed, and kept with its buffer object.
    case parked
    /// The same, and the buffer was busy when last asked.
    case parkedBusy
    /// Freed, and in flight until the caller completes it.
    case deferred
    /// Freed, and in flight until other streams have passed it.
    case waiting
    /// A copy of a live block, in the other backing.
    case shadow
  }

  /// Its links in a `SizeIndex`.
  var previous: Ref<Block>?
  var next: Ref<Block>?
  /// Its neighbours in the heap.
  var before: Ref<Block>?
  var after: Ref<Block>?
  /// Its links in a `BlockQueue` or a `SpareIndex`.
  var left: Ref<Block>?
  var right: Ref<Block>?
  var heap: Ref<Heap>
  var offset: Int
  var size: Int
  var requested = 0
  var address: Address = 0
  /// When free: its lane's epoch at the latest free of any part of it.
  var epoch = 0
  /// In a `SpareIndex`: the least epoch in its subtree.
  var oldestEpoch = 0
  /// Streams other than its own that have used it.
  var otherStreams: Ref<StreamUse>?
  /// The shard that has it as its latest. Only that knows whether it is live just now.
  var borrower: Ref<Shard>?
  var state = State.free
  /// In flight for a reason that no wait for the queue would end.
  var isHeldUp = false
  var listing = SpareIndex.Listing.unlisted
}

extension Ref<Block> {
  var end: Int { self.offset &+ self.size }
  var bytes: Range<Int> { self.offset..<end }
  var arena: Ref<Arena> { self.heap.arena }
  var extent: Extent { Extent(heap: self.heap.memory, offset: self.offset, length: self.size) }

  /// Whether its pages may go elsewhere.
  var isUnused: Bool { self.state == .free || self.state == .headroom }

  /// Whether its own stream may still be using a free block.
  var awaitsStream: Bool { self.epoch > arena.lane.progress.passedEpoch }

  /// The pages that it shares with no neighbour.
  var wholePages: Range<Int> {
    let start = self.offset.roundedUp(to: arena.pageSize)
    return start..<max(start, end.roundedDown(to: arena.pageSize))
  }
}
