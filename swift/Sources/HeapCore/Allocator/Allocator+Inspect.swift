public struct BlockInfo {
  public var requested: Int
  public var size: Int
  public var contents: UnsafeMutableRawPointer?
  public var stream: Stream
  public var isSpilled: Bool
}

/// A stretch of held memory in one state.
public struct HeldRange: Sendable {
  public enum State: Sendable { case live, cached, inFlight }

  public var heap: Int
  public var bytes: Range<Int>
  public var requested: Int
  public var address: Address
  public var stream: Stream
  public var pool: Pool
  public var state: State
  public var isSpilled: Bool
}

/// Reading the allocator's state.
extension Allocator {
  /// Asks the device which work has finished and how much it can hold.
  public func stats() -> Stats {
    lock.holding {
      reclaimFinishedWork()
      refreshLimit()
      inFlightOnStreams = bytesAwaitingStreams()
      withShardsStill(leaveModeIfWellBelowLimit)
      return snapshot()
    }
  }

  /// Makes no device call, so `inFlight` and `limit` are as last seen.
  public func peekStats() -> Stats { lock.holding(snapshot) }

  public func resetPeakStats() {
    lock.holding {
      withShardsStill {
        counters.peakLive = counters.live
        counters.peakHeld = counters.held
        counters.peakSpilled = counters.spilled
      }
    }
  }

  public func describe(_ address: Address) throws(AllocatorError) -> BlockInfo {
    lock.lock()
    defer { lock.unlock() }
    if let info = describeSlot(at: address) { return info }
    guard let block = addresses[address], block.state == .live else { throw badAddress(address) }
    return BlockInfo(
      requested: block.requested, size: block.size,
      contents: device.contents(of: block.extent, address: address),
      stream: block.arena.lane.stream, isSpilled: block.arena.backing == .spill)
  }

  /// All held memory, by heap and then by offset.
  public func heldRanges() -> [HeldRange] {
    lock.holding {
      withShardsStill {
        allHeaps.reversed().enumerated().flatMap { number, heap in
          heap.blocks.flatMap { ranges(of: $0, heapNumber: number) }
        }
      }
    }
  }

  /// Runs `body` while the allocator makes no call to its device.
  public func withDeviceStill<Result>(_ body: () -> Result) -> Result { lock.holding(body) }

  var allHeaps: [Ref<Heap>] { arenas.flatMap { $0.heaps } }

  func snapshot() -> Stats {
    var stats = withShardsStill { counters }
    stats.inFlight = min(totalInFlight, stats.held - stats.live)
    return stats
  }

  var totalInFlight: Int {
    quarantine.reduce(counters.inFlight + inFlightOnStreams) { $0 + $1.requested }
  }

  /// The live blocks that a block stands for: itself, its slots, or none.
  func liveBlocks(in block: Ref<Block>) -> [(address: Address, requested: Int)] {
    if block.state == .slab { return shards?.map[block.address]?.liveSlots ?? [] }
    return block.state == .live ? [(block.address, block.requested)] : []
  }

  private func ranges(of block: Ref<Block>, heapNumber: Int) -> [HeldRange] {
    let requested = liveBlocks(in: block).reduce(0) { $0 + $1.requested }
    let state: HeldRange.State =
      switch block.state {
      case .live, .slab, .parked: requested > 0 ? .live : .cached
      case .free, .headroom: block.awaitsStream ? .inFlight : .cached
      case .parkedBusy, .deferred, .waiting, .quarantined: .inFlight
      }
    let lane = block.arena.lane
    return block.heap.heldRanges(in: block.offset..<block.end).map { bytes in
      HeldRange(
        heap: heapNumber, bytes: bytes, requested: requested,
        address: block.isUnused ? block.heap.extent(bytes).start : block.address,
        stream: traits.ordering == .immediate ? 0 : lane.stream, pool: lane.pool, state: state,
        isSpilled: block.arena.backing == .spill)
    }
  }
}
