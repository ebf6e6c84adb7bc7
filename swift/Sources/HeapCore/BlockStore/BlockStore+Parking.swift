/// A freed block that is a buffer object is parked with it, since making one is not free and a
/// busy one may be reused only as it is. It keeps its address meanwhile.
extension BlockStore {
  mutating func park(_ block: Ref<Block>, isBusy: Bool) {
    let arena = block.arena
    block.state = isBusy ? .parkedBusy : .parked
    arena.parked.insert(block)
    if isBusy { arena.busyBuffers.append(block) } else { arena.idleBuffers.append(block) }
  }

  mutating func markIdle(_ block: Ref<Block>) {
    block.arena.busyBuffers.remove(block)
    block.arena.idleBuffers.append(block)
    block.state = .parked
  }

  /// Leaves it live, and without its address.
  mutating func unpark(_ block: Ref<Block>) {
    let arena = block.arena
    arena.parked.remove(block)
    if block.state == .parked {
      arena.idleBuffers.remove(block)
    } else {
      arena.busyBuffers.remove(block)
    }
    block.state = .live
    unregister(block)
  }
}
