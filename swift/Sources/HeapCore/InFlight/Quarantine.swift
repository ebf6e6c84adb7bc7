/// Freed blocks of spill files, which a forked child can still read.
struct Quarantine {
  private(set) var blocks = BlockQueue()
  private(set) var bytes = 0
  /// Counts forks.
  private(set) var generation: Int32 = 0
  /// Nothing can leave until the child of this fork has gone.
  private var awaitedFork = 0
  private let device: (any ForkSurviving)?

  init(device: (any ForkSurviving)?) { self.device = device }

  mutating func willFork() {
    generation &+= 1
    device?.willFork(generation: Int(generation))
  }

  /// Takes a block from before the latest fork, if a child can read it.
  @inline(never)
  mutating func admit(_ block: Ref<Block>) -> Bool {
    guard block.arena.backing == .spill, !block.arena.isInherited,
      let fork = device?.latestLivingFork(), fork > block.generation
    else { return false }
    awaitedFork = max(awaitedFork, fork)
    block.state = .quarantined
    blocks.append(block)
    bytes += block.requested
    return true
  }

  /// The blocks that no child can read any more.
  mutating func takeUnread() -> BlockQueue {
    guard blocks.count > 0, let fork = device?.latestLivingFork(), fork < awaitedFork else {
      return BlockQueue()
    }
    return take(bornSince: fork)
  }

  mutating func take(bornSince fork: Int) -> BlockQueue {
    var taken = BlockQueue()
    for block in blocks where block.generation >= fork {
      blocks.remove(block)
      bytes -= block.requested
      taken.append(block)
    }
    awaitedFork = fork
    return taken
  }
}
