/// Heaps whose free space serves the same requests.
struct Arena: Linked {
  /// What tells a lane's arenas apart.
  struct Kind {
    static var count: Int { 16 }

    var isLarge: Bool
    var backing: Backing
    /// Each policy has arenas of its own, and finds them again after a change and back.
    var policy: Policy.Name
    /// For requests from the `mps` policy's threshold up.
    var isDedicated = false

    @inline(__always)
    var index: Int {
      (isLarge ? 1 : 0) | (backing == .spill ? 2 : 0) | (policy == .mps ? 4 : 0)
        | (isDedicated ? 8 : 0)
    }
  }

  var previous: Ref<Arena>?
  var next: Ref<Arena>?
  var lane: Ref<Lane>
  var kind: Kind
  var pageSize: Int
  var free: SizeIndex
  var spare = SpareIndex()
  /// The parked blocks, by whether they were busy when last asked.
  var idle: SizeIndex
  var busy: SizeIndex
  var busyInOrder = BlockQueue()
  var heaps = LinkedList<Heap>()
  /// The bytes of all its blocks but unused ones.
  var used = 0
  /// A sealed arena serves no more requests, and goes when its last heap does.
  var isSealed = false
  /// Its pages may be those of a file from a fork, so they cannot move or be discarded.
  var isInherited = false
}

extension Ref<Arena> {
  var backing: Backing { self.kind.backing }

  /// Whether its memory must stay where it is, even when idle.
  var isPrivate: Bool { self.lane.pool != 0 && !self.isSealed }

  /// All of an arena's heaps are of one sort.
  var isPaged: Bool { self.heaps.first?.pages != nil }

  /// Takes `size` bytes at `offset` out of a free block, and returns them as a live one.
  @inline(__always)
  func carve(_ block: Ref<Block>, at offset: Int, size: Int, records: inout RecordPool<Block>)
    -> Ref<Block>
  {
    unlist(block)
    var carved = block
    if offset > block.offset {
      carved = split(block, at: offset, records: &records)
      list(block)
    }
    if carved.size > size { list(split(carved, at: offset &+ size, records: &records)) }
    carved.state = .live
    return carved
  }

  /// Makes a block free, merged with its free neighbours.
  @inline(__always)
  func coalesce(_ block: Ref<Block>, records: inout RecordPool<Block>) {
    var merged = block
    block.state = .free
    if let after = block.after, after.state == .free {
      unlist(after)
      absorb(after, into: block, records: &records)
    }
    if let before = block.before, before.state == .free {
      unlist(before)
      absorb(block, into: before, records: &records)
      merged = before
    }
    list(merged)
  }

  @inline(__always)
  func list(_ block: Ref<Block>) {
    self.free.insert(block)
    if block.size >= self.pageSize { self.spare.add(block) }
  }

  @inline(__always)
  func unlist(_ block: Ref<Block>) {
    self.free.remove(block)
    self.spare.remove(block)
  }

  @inline(__always)
  func split(_ block: Ref<Block>, at offset: Int, records: inout RecordPool<Block>)
    -> Ref<Block>
  {
    let rest = records.make(
      Block(
        before: block, after: block.after, heap: block.heap, offset: offset,
        size: block.end &- offset, epoch: block.epoch))
    block.after?.before = rest
    block.after = rest
    block.size = offset &- block.offset
    return rest
  }

  @inline(__always)
  func absorb(_ later: Ref<Block>, into block: Ref<Block>, records: inout RecordPool<Block>) {
    block.size &+= later.size
    block.epoch = max(block.epoch, later.epoch)
    block.after = later.after
    later.after?.before = block
    records.recycle(later)
  }
}
