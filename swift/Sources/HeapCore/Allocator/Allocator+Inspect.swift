public struct BlockInfo {
  public var requested: Int
  public var size: Int
  public var contents: UnsafeMutableRawPointer?
  public var stream: Stream
  public var isSpilled: Bool
  public var hasOtherStreams = false
  public var pool: Pool = 0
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
      inFlight.reclaim(thorough: true, &store, &ledger)
      refreshLimit()
      inFlight.measure(store)
      withSlabsPaused { ledger.endExceedingIfWellBelowLimit() }
      return snapshot()
    }
  }

  /// Makes no device call, so `inFlight` and `limit` are as last seen.
  public func peekStats() -> Stats { lock.holding(snapshot) }

  public func resetPeakStats() {
    lock.holding {
      withSlabsPaused { ledger.resetPeaks() }
      owners.resetPeak()
    }
  }

  /// An orphan's blocks have no contents.
  @inline(__always)
  public func describe(_ address: Address) throws(AllocatorError) -> BlockInfo {
    lock.lock()
    defer { lock.unlock() }
    if slabs.shards.isInUse, let (extent, requested) = slabs.slot(at: address) {
      return BlockInfo(
        requested: requested, size: extent.length,
        contents: device.contents(of: extent, address: address), stream: 0, isSpilled: false)
    }
    guard let block = block(at: address), block.state == .live else { throw badAddress(address) }
    return BlockInfo(
      requested: block.requested, size: block.size,
      contents: isOrphaned ? nil : device.contents(of: block.extent, address: address),
      stream: block.arena.lane.stream, isSpilled: block.heap.spilled > 0,
      hasOtherStreams: block.otherStreams != nil, pool: block.arena.lane.pool)
  }

  /// All held memory, by heap and then by offset.
  public func heldRanges() -> [HeldRange] {
    lock.holding {
      withSlabsPaused {
        store.allHeaps.reversed().enumerated().flatMap { number, heap in
          heap.blocks.flatMap { ranges(of: $0, heapNumber: number) }
        }
      }
    }
  }

  /// Runs `body` while the allocator makes no call to its device.
  public func withDeviceStill<Result>(_ body: () -> Result) -> Result { lock.holding(body) }

  func snapshot() -> Stats {
    var stats = withSlabsPaused { ledger.counts }
    stats.inFlight = min(inFlight.bytes(ledger), stats.held - stats.live)
    return stats
  }

  func withSlabsPaused<Result>(_ body: () -> Result) -> Result {
    slabs.pause(&ledger)
    defer { slabs.resume() }
    return body()
  }

  private func ranges(of block: Ref<Block>, heapNumber: Int) -> [HeldRange] {
    let requested = slabs.liveBlocks(in: block).reduce(0) { $0 + $1.requested }
    let state: HeldRange.State =
      switch block.state {
      case .live, .slab, .parked, .shadow: requested > 0 ? .live : .cached
      case .free, .headroom: block.awaitsStream ? .inFlight : .cached
      case .parkedBusy, .deferred, .waiting: .inFlight
      }
    let lane = block.arena.lane
    return block.heap.runs(held: true, in: block.bytes).map { bytes in
      HeldRange(
        heap: heapNumber, bytes: bytes, requested: requested,
        address: block.isUnused ? block.heap.extent(bytes).start : block.address,
        stream: hasQueue ? lane.stream : 0, pool: lane.pool, state: state,
        isSpilled: block.heap.spilled > 0)
    }
  }
}
