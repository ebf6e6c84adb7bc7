/// A range of a heap. A heap's blocks tile it, and no two free ones are neighbours.
struct Block: Linked {
  enum State: UInt8 {
    /// In its arena's `free` index.
    case free
    case live
    /// Unused, and kept for the block before it to grow into. In its arena's `headroom` list.
    case headroom
    /// Divided into small blocks by a shard.
    case slab
    /// Freed, and in its arena's `parked` index with its buffer object.
    case parked
    /// The same, and the buffer was busy when last asked.
    case parkedBusy
    /// Freed, and in flight until the caller completes it.
    case deferred
    /// Freed, and in flight until other streams have passed it.
    case waiting
    /// Freed, but a forked child can still read it.
    case quarantined
  }

  var previous: Ref<Block>?
  var next: Ref<Block>?
  /// Its neighbours in the heap.
  var before: Ref<Block>?
  var after: Ref<Block>?
  var heap: Ref<Heap>
  var offset: Int
  var size: Int
  var requested = 0
  var address: Address = 0
  /// When free: its lane's epoch at the latest free of any part of it.
  var epoch = 0
  /// How many forks came before it was allocated.
  var generation: Int32 = 0
  var state = State.free
  var hasOtherStreams = false
}

extension Ref<Block> {
  var end: Int { self.offset &+ self.size }
  var arena: Ref<Arena> { self.heap.arena }
  var extent: Extent { Extent(heap: self.heap.memory, offset: self.offset, length: self.size) }

  /// Whether its pages may go elsewhere.
  var isUnused: Bool { self.state == .free || self.state == .headroom }

  /// Whether its own stream may still be using a free block.
  var awaitsStream: Bool { self.epoch > arena.lane.passedEpoch }
}
