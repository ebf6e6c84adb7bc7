/// A stretch of a heap for a large block, from which smaller ones would be copied away. On a full
/// GPU the idle pages are scattered, and a copy is far cheaper than mapping them together.
struct Compaction {
  var heap: Ref<Heap>
  var bytes: Range<Int>
  var blocks: [Ref<Block>]

  /// The cheapest, unless it would be as well to move nothing.
  init?(for size: Int, in arena: Ref<Arena>, canMove: (Ref<Block>) -> Bool) {
    var largestHole = 0
    for heap in arena.heaps {
      for block in heap.blocks where block.state == .free {
        largestHole = heap.runs(held: true, in: block.bytes).reduce(largestHole) {
          max($0, $1.count)
        }
      }
    }
    guard size - largestHole >= Tuning.fewestCompactedPages * arena.pageSize else { return nil }
    func costOfMoving(_ block: Ref<Block>) -> Int? {
      if block.state == .free { return 0 }
      guard block.size <= size / 2, canMove(block) else { return nil }
      return block.size + max(0, block.size - largestHole) * Tuning.copiesPerMapping
    }
    var best: (first: Ref<Block>, cost: Int)?
    var costOfStaying = size * Tuning.copiesPerMapping
    for heap in arena.heaps {
      let blocks = Array(heap.blocks)
      let costs = blocks.map(costOfMoving)
      var (end, moving, obstacles) = (0, 0, 0)
      for (index, first) in blocks.enumerated() where first.offset + size <= heap.memory.size {
        while end < blocks.count, blocks[end].offset < first.offset + size {
          if let cost = costs[end] { moving += cost } else { obstacles += 1 }
          end += 1
        }
        if obstacles == 0 {
          let missing = heap.pages?.missingBytes(offset: first.offset, size: size) ?? 0
          let cost = moving + missing * Tuning.copiesPerMapping
          if moving == 0 { costOfStaying = min(costOfStaying, cost) }
          if cost < best?.cost ?? .max { best = (first, cost) }
        }
        if let cost = costs[index] { moving -= cost } else { obstacles -= 1 }
      }
    }
    let leastGain = Tuning.fewestCompactedPages * arena.pageSize * Tuning.copiesPerMapping
    guard let (first, cost) = best, cost + leastGain <= costOfStaying else { return nil }
    let end = first.offset + size
    (heap, bytes) = (first.heap, first.offset..<end)
    blocks = Array(sequence(first: first) { $0.after }.prefix { $0.offset < end })
  }
}
