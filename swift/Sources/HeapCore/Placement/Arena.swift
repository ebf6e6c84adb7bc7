/// Heaps whose free space serves the same requests: one lane, size tier and backing.
struct Arena: Linked {
  var previous: Ref<Arena>?
  var next: Ref<Arena>?
  var lane: Ref<Lane>
  var backing: Backing
  var isLarge: Bool
  var free: SizeIndex
  var parked: SizeIndex
  var headroom = LinkedList<Block>()
  var heaps = LinkedList<Heap>()
  /// A sealed arena serves no more requests, and goes when its last heap does.
  var isSealed = false
  /// Its heaps are the parent's spill files, so nothing may be written or discarded in them.
  var isInherited = false
}

extension Ref<Arena> {
  /// Whether its memory must stay where it is, even when idle.
  var isPrivate: Bool { self.lane.pool != 0 && !self.isSealed }

  /// The blocks whose pages may go elsewhere. Free ones under `size` are left out.
  func unusedBlocks(atLeast size: Int = 32) -> [Ref<Block>] {
    Array(self.free.blocks(atLeast: size)) + self.headroom
  }

  /// Takes `size` bytes at `offset` out of a free block, and returns them as a live one.
  @inline(__always)
  func carve(_ block: Ref<Block>, at offset: Int, size: Int, records: inout RecordPool<Block>)
    -> Ref<Block>
  {
    self.free.remove(block)
    var carved = block
    if offset > block.offset {
      carved = split(block, at: offset, records: &records)
      self.free.insert(block)
    }
    if carved.size > size { self.free.insert(split(carved, at: offset &+ size, records: &records)) }
    carved.state = .live
    return carved
  }

  /// Makes a block free, merged with its free neighbours.
  @inline(__always)
  func coalesce(_ block: Ref<Block>, records: inout RecordPool<Block>) {
    var merged = block
    block.state = .free
    if let after = block.after, after.state == .free {
      self.free.remove(after)
      absorb(after, into: block, records: &records)
    }
    if let before = block.before, before.state == .free {
      self.free.remove(before)
      absorb(block, into: before, records: &records)
      merged = before
    }
    self.free.insert(merged)
  }

  @inline(__always)
  private func split(_ block: Ref<Block>, at offset: Int, records: inout RecordPool<Block>)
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
  private func absorb(_ later: Ref<Block>, into block: Ref<Block>, records: inout RecordPool<Block>)
  {
    block.size &+= later.size
    block.epoch = max(block.epoch, later.epoch)
    block.after = later.after
    later.after?.before = block
    records.recycle(later)
  }
}
