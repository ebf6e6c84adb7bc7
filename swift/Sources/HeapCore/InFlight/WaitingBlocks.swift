/// A stream other than a block's own that has used it.
struct StreamUse {
  var next: Ref<StreamUse>?
  var stream: Stream
  /// Made once the block is freed, though never during a capture.
  var fence: Fence?
}

/// Freed blocks that other streams may still be using.
struct WaitingBlocks: ~Copyable {
  private(set) var blocks = BlockQueue()
  private var uses = RecordPool<StreamUse>()
  private let fences: (any Fencing)?

  init(fences: (any Fencing)?) { self.fences = fences }

  deinit { uses.destroy() }

  /// False when the process is out of memory.
  mutating func note(_ stream: Stream, using block: Ref<Block>) -> Bool {
    if Self.uses(of: block).contains(where: { $0.stream == stream }) { return true }
    guard uses.reserve(1) else { return false }
    block.otherStreams = uses.make(StreamUse(next: block.otherStreams, stream: stream))
    return true
  }

  mutating func add(_ block: Ref<Block>, mayFence: Bool) {
    blocks.append(block)
    if mayFence { fence(block) }
  }

  /// Whether every other stream has passed the block.
  mutating func poll(_ block: Ref<Block>) -> Bool {
    fence(block)
    while let use = block.otherStreams {
      if let fences {
        guard let fence = use.fence, fences.hasPassed(fence) else { return false }
        fences.releaseFence(fence)
      }
      block.otherStreams = use.next
      uses.recycle(use)
    }
    return true
  }

  mutating func remove(_ block: Ref<Block>) { blocks.remove(block) }

  func releaseFences() {
    for block in blocks {
      for use in Self.uses(of: block) { if let fence = use.fence { fences?.releaseFence(fence) } }
    }
  }

  func fence(_ block: Ref<Block>) {
    for use in Self.uses(of: block) where use.fence == nil {
      use.fence = try? fences?.makeFence(on: use.stream)
    }
  }

  private static func uses(of block: Ref<Block>) -> some Sequence<Ref<StreamUse>> {
    sequence(state: block.otherStreams) { upcoming in
      defer { upcoming = upcoming?.next }
      return upcoming
    }
  }
}
