/// Freed blocks of spill files, which a forked child can still read.
///
/// A child sees the blocks that were live at its fork. So a freed block waits for the newest child,
/// if it is older than that, and then for each earlier one in turn.
struct Quarantine {
  private struct Reader {
    var generation: Int32
    var blocks = BlockQueue()
  }

  private(set) var bytes = 0
  private(set) var count = 0
  /// Counts forks.
  private(set) var generation: Int32 = 0
  /// The forks that share the spill files and are not known to have ended, oldest first.
  private var readers: [Reader] = []
  private let device: (any ForkSurviving)?

  init(device: (any ForkSurviving)?) { self.device = device }

  var blocks: some Sequence<Ref<Block>> { readers.lazy.flatMap { $0.blocks } }

  /// True if the child will share the `live` blocks with its parent.
  mutating func willFork(live: some Sequence<Extent>) -> Bool {
    guard let device else { return false }
    readers.removeAll { $0.blocks.count == 0 && device.hasEnded(fork: Int($0.generation)) }
    generation &+= 1
    guard device.willFork(generation: Int(generation), live: live) else { return false }
    readers.append(Reader(generation: generation))
    return true
  }

  /// Takes a block that is being freed, if a child may see it.
  @inline(never)
  mutating func admit(_ block: Ref<Block>) -> Bool {
    guard block.arena.backing == .spill, !block.arena.isInherited,
      list(block, withReaderBefore: readers.count)
    else { return false }
    block.state = .quarantined
    bytes += block.requested
    count += 1
    return true
  }

  /// The blocks that no child can read any more.
  mutating func takeUnread() -> BlockQueue {
    count == 0 ? BlockQueue() : take { [device] in device?.hasEnded(fork: Int($0)) == true }
  }

  /// In a new child, which has no children yet.
  mutating func takeAll() -> BlockQueue {
    defer { readers = [] }
    return take { _ in true }
  }

  /// It asks only about the forks that a block is waiting for.
  private mutating func take(whereEnded hasEnded: (Int32) -> Bool) -> BlockQueue {
    var taken = BlockQueue()
    for index in readers.indices.reversed()
    where readers[index].blocks.count > 0 && hasEnded(readers[index].generation) {
      for block in readers.remove(at: index).blocks where !list(block, withReaderBefore: index) {
        // No later child has seen it either.
        block.generation = generation
        bytes -= block.requested
        count -= 1
        taken.append(block)
      }
    }
    return taken
  }

  /// False if the block is newer than that reader, and so than every earlier one.
  private mutating func list(_ block: Ref<Block>, withReaderBefore index: Int) -> Bool {
    guard index > 0, readers[index - 1].generation > block.generation else { return false }
    readers[index - 1].blocks.append(block)
    return true
  }
}
