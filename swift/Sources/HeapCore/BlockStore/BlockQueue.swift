/// Blocks in the order of their arrival. It allocates nothing, and any block can leave at once.
struct BlockQueue: Sequence {
  private(set) var first: Ref<Block>?
  private(set) var count = 0
  private var last: Ref<Block>?

  @inline(__always)
  mutating func append(_ block: Ref<Block>) {
    (block.left, block.right) = (last, nil)
    if let last { last.right = block } else { first = block }
    last = block
    count &+= 1
  }

  @inline(__always)
  mutating func remove(_ block: Ref<Block>) {
    let (left, right) = (block.left, block.right)
    if let left { left.right = right } else { first = right }
    if let right { right.left = left } else { last = left }
    count &-= 1
  }

  /// The loop's body may remove the block that it was given.
  struct Iterator: IteratorProtocol {
    var upcoming: Ref<Block>?

    mutating func next() -> Ref<Block>? {
      defer { upcoming = upcoming?.right }
      return upcoming
    }
  }

  func makeIterator() -> Iterator { Iterator(upcoming: first) }
}
