/// Addresses kept free after a giant block that keeps growing. They cost no memory, and its next
/// copy but one fits where it was, on the same pages.
extension Allocator {
  /// The addresses that a block takes, with its headroom.
  @inline(__always)
  func span(ofBlock size: Int, pool: Pool) -> Int {
    churn.hasGrowingGiant && pool == 0 && isGiant(size) ? 2 << (size - 1).log2 : size
  }

  /// The block has just been carved from a free one with room for `span`.
  @inline(never)
  func keepHeadroom(after block: Ref<Block>, span: Int) {
    guard let rest = block.after else { return }
    let headroom = block.arena.carve(
      rest, at: block.end, size: span - block.size, records: &blockRecords)
    headroom.state = .headroom
    block.arena.headroom.push(headroom)
  }

  @inline(never)
  func releaseHeadroom(_ headroom: Ref<Block>) {
    headroom.arena.headroom.remove(headroom)
    headroom.arena.coalesce(headroom, records: &blockRecords)
  }

  /// Whether spare blocks of this size would be too much slack. It must dwarf a part page too.
  @inline(never)
  func isGiant(_ size: Int) -> Bool {
    size >= max(4 * traits.pageSize, demand.recentPeak(used: used) / 4)
  }
}
