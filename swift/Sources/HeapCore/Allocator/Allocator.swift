import CSystem

/// Places blocks in heaps from one device. It deals in offsets, and never touches their bytes.
///
/// This file is its state. Start reading at `Allocator+Ladder.swift`. Public methods take the
/// lock, and all others expect it to be held.
public final class Allocator: @unchecked Sendable {
  public let device: any Device
  public let traits: DeviceTraits
  let lock = Lock()
  let shards: Shards?

  var settings = Settings()
  /// `inFlight` here leaves out `inFlightOnStreams` and the quarantine.
  var counters = Stats()
  var hardLimit = unlimited
  var lowWatermark = unlimited

  var lanes = LinkedList<Lane>()
  var arenas = LinkedList<Arena>()
  var blockRecords = RecordPool<Block>()
  /// The live and deferred blocks, apart from those in slabs.
  var addresses = AddressTable()
  /// The bytes of all blocks but free ones and headroom.
  var used = 0
  var demand = Demand()
  var repetition = Repetition()
  var churn = Churn()

  var flushCallback: (() -> FlushOutcome)?
  var otherStreams: [Address: [Stream]] = [:]
  var waiting: [WaitingBlock] = []
  /// As of the latest measurement.
  var inFlightOnStreams = 0
  /// Counts blocks that left flight, which shows whether a flush achieved anything.
  var landings = 0
  var captureDepth = 0

  var forkGeneration: Int32 = 0
  var quarantine: [Ref<Block>] = []
  /// In a forked child, of a device that does not survive a fork.
  var isOrphaned = false

  var hasWarnedOfPaging = false
  /// Only while the program keeps passing the limit, on a device where the choice matters.
  var spillPlanner: SpillPlanner?
  var idleWatch = IdleWatch()
  var recorder = Recorder()

  /// With `isTended`, a background thread returns the cache when it is idle or RAM is short.
  public init(device: any Device, settings: Settings = Settings(), isTended: Bool = false)
    throws(AllocatorError)
  {
    self.device = device
    traits = device.traits
    shards = traits.ordering == .immediate && traits.commitsPages ? Shards() : nil
    idleWatch.isTended = isTended
    try configure(settings)
    Registry.add(self)
  }

  deinit {
    Registry.remove(self)
    if traits.takesSystemRAM { SharedRAM.add(-counters.resident) }
    guard !isOrphaned else { return }
    if traits.ordering != .immediate { device.synchronize() }
    for entry in waiting { entry.fences.forEach(device.releaseFence) }
    for arena in arenas {
      for heap in arena.heaps {
        for block in heap.blocks where block.state != .free {
          if block.state == .slab { CSystem.free(shards?.map[block.address]?.slots) }
          if traits.ordering == .bufferObjects { device.releaseBuffer(block.address) }
        }
        device.releaseHeap(heap.memory)
        heap.pages?.destroy()
        heap.destroy()
      }
      destroy(arena)
    }
    for lane in lanes { destroy(lane) }
    shards?.destroy()
    blockRecords.destroy()
    addresses.destroy()
    lock.destroy()
  }
}
