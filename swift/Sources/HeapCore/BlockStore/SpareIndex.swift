/// An arena's unused blocks that have memory to give up, by address: those with idle pages, or
/// where heaps are held whole, those that fill a heap.
///
/// A free only queues its block. The slow path sorts the queue into a treap, so that each search
/// takes logarithmic time and the hot path pays for none of it.
struct SpareIndex {
  enum Listing: UInt8 { case unlisted, queued, sorted }

  private var queue = BlockQueue()
  private var root: Ref<Block>?

  @inline(__always)
  mutating func add(_ block: Ref<Block>) {
    block.listing = .queued
    queue.append(block)
  }

  @inline(__always)
  mutating func remove(_ block: Ref<Block>) {
    if block.listing == .unlisted { return }
    if block.listing == .queued { queue.remove(block) } else { root = Self.removing(block, root) }
    block.listing = .unlisted
  }

  /// The highest block that starts below `bound`, and was freed no later than `epoch`.
  mutating func highest(below bound: Address = .max, upToEpoch epoch: Int) -> Ref<Block>? {
    sortQueue()
    while let block = Self.highest(in: root, below: bound, epoch: epoch) {
      if Self.hasMemoryToGive(block) { return block }
      remove(block)
    }
    return nil
  }

  private mutating func sortQueue() {
    while let block = queue.first {
      remove(block)
      guard Self.hasMemoryToGive(block) else { continue }
      let (lower, higher) = Self.split(root, at: block.extent.start)
      (block.left, block.right, block.listing) = (nil, nil, .sorted)
      root = Self.join(Self.join(lower, Self.refreshed(block)), higher)
    }
  }

  private static func hasMemoryToGive(_ block: Ref<Block>) -> Bool {
    guard let pages = block.heap.pages else { return block.heap.isEmpty }
    return pages.lastCommittedRun(in: block.wholePages) != nil
  }

  private static func highest(in tree: Ref<Block>?, below bound: Address, epoch: Int) -> Ref<Block>?
  {
    guard let node = tree, node.oldestEpoch <= epoch else { return nil }
    if node.extent.start < bound {
      if let found = highest(in: node.right, below: bound, epoch: epoch) { return found }
      if node.epoch <= epoch { return node }
    }
    return highest(in: node.left, below: bound, epoch: epoch)
  }

  @inline(never)
  private static func removing(_ block: Ref<Block>, _ tree: Ref<Block>?) -> Ref<Block>? {
    guard let node = tree else { return nil }
    if node == block { return join(node.left, node.right) }
    if block.extent.start < node.extent.start {
      node.left = removing(block, node.left)
    } else {
      node.right = removing(block, node.right)
    }
    return refreshed(node)
  }

  private static func split(_ tree: Ref<Block>?, at start: Address) -> (Ref<Block>?, Ref<Block>?) {
    guard let node = tree else { return (nil, nil) }
    if node.extent.start < start {
      let (lower, higher) = split(node.right, at: start)
      node.right = lower
      return (refreshed(node), higher)
    }
    let (lower, higher) = split(node.left, at: start)
    node.left = higher
    return (lower, refreshed(node))
  }

  private static func join(_ lower: Ref<Block>?, _ higher: Ref<Block>?) -> Ref<Block>? {
    guard let lower, let higher else { return lower ?? higher }
    if priority(of: lower) > priority(of: higher) {
      lower.right = join(lower.right, higher)
      return refreshed(lower)
    }
    higher.left = join(lower, higher.left)
    return refreshed(higher)
  }

  private static func refreshed(_ node: Ref<Block>) -> Ref<Block> {
    node.oldestEpoch = min(
      node.epoch, node.left?.oldestEpoch ?? .max, node.right?.oldestEpoch ?? .max)
    return node
  }

  /// Two rounds of mixing, so that evenly spaced blocks still make a shallow tree.
  private static func priority(of node: Ref<Block>) -> UInt {
    let mixed = node.extent.start &* 0x9E37_79B9_7F4A_7C15
    return (mixed ^ mixed >> 32) &* 0x9E37_79B9_7F4A_7C15
  }

  /// Whether it lists each of the unused `blocks` that has memory to give, and nothing in use.
  func isConsistent(with blocks: [Ref<Block>]) -> Bool {
    func inOrder(_ tree: Ref<Block>?) -> [Ref<Block>] {
      tree.map { inOrder($0.left) + [$0] + inOrder($0.right) } ?? []
    }
    let sorted = inOrder(root)
    return sorted
      == blocks.filter { $0.listing == .sorted }.sorted { $0.extent.start < $1.extent.start }
      && sorted.allSatisfy { [oldest = root?.oldestEpoch ?? 0] in oldest <= $0.epoch }
      && queue.count == blocks.count { $0.listing == .queued }
      && blocks.allSatisfy { $0.listing != .unlisted || !Self.hasMemoryToGive($0) }
  }
}
