/// A freed block that is a buffer object is parked with it, since making one is not free and a
/// busy one may be reused only as it is. It keeps its address meanwhile.
extension BlockStore {
  mutating func park(_ block: Ref<Block>, isBusy: Bool) {
    block.state = isBusy ? .parkedBusy : .parked
    guard isBusy else { return block.arena.idle.insert(block) }
    block.arena.busy.insert(block)
    block.arena.busyInOrder.append(block)
  }

  mutating func markIdle(_ block: Ref<Block>) {
    unlistParked(block)
    park(block, isBusy: false)
  }

  /// Leaves it live, and without its address.
  mutating func unpark(_ block: Ref<Block>) {
    unlistParked(block)
    block.state = .live
    unregister(block)
  }

  private func unlistParked(_ block: Ref<Block>) {
    guard block.state == .parkedBusy else { return block.arena.idle.remove(block) }
    block.arena.busy.remove(block)
    block.arena.busyInOrder.remove(block)
  }
}
