// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_stats")
#endif
public func mh_get_stats(_ allocator: OpaquePointer!, _ stats: UnsafeMutablePointer<mh_stats>!)
  -> mh_status
{
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let counts = heap.isOrphaned ? heap.peekStats() : heap.stats()
    try writeSized(mh_stats(counts, on: heap.traits), to: stats)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_peek_stats")
#endif
public func mh_peek_stats(_ allocator: OpaquePointer!, _ stats: UnsafeMutablePointer<mh_stats>!)
  -> mh_status
{
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    try writeSized(mh_stats(heap.peekStats(), on: heap.traits), to: stats)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_reset_peak_stats")
#endif
public func mh_reset_peak_stats(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { $0.resetPeakStats() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_walk")
#endif
public func mh_walk(
  _ allocator: OpaquePointer!,
  _ visit: (@convention(c) (UnsafeMutableRawPointer?, UnsafePointer<mh_range>?) -> Void)!,
  _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let visit else { throw null("visit") }
    for range in heap.heldRanges() { withUnsafePointer(to: mh_range(range)) { visit(context, $0) } }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_validate")
#endif
public func mh_validate(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in try heap.validate() }
}

extension mh_stats {
  fileprivate init(_ stats: Stats, on traits: DeviceTraits) {
    let count = { (value: Int) in UInt64(truncatingIfNeeded: value) }
    self.init(
      struct_size: 0, live: count(stats.live), cached: count(stats.cached),
      in_flight: count(stats.inFlight), held: count(stats.held), spilled: count(stats.spilled),
      peak_live: count(stats.peakLive), peak_held: count(stats.peakHeld),
      peak_spilled: count(stats.peakSpilled), allocations: count(stats.allocations),
      frees: count(stats.frees), allocated_bytes: count(stats.allocatedBytes),
      purges: count(stats.purges), flushes: count(stats.flushes),
      out_of_memory_errors: count(stats.outOfMemoryErrors), device_calls: count(stats.deviceCalls),
      committed: count(stats.committed), heaps_made: count(stats.heapsMade),
      heaps_released: count(stats.heapsReleased), buffers_made: count(stats.buffersMade),
      limit: count(stats.limit), device_size: count(traits.size),
      max_buffer_length: count(stats.maxBufferLength),
      exceeding_system_ram: stats.exceedingSystemRAM ? 1 : 0, waits: count(stats.waits),
      retries: count(stats.retries), awaited: count(stats.awaited),
      awaited_blocks: count(stats.awaitedBlocks), page_size: count(traits.pageSize),
      lifetime_peak_live: count(stats.lifetimePeaks.live),
      lifetime_peak_held: count(stats.lifetimePeaks.held),
      lifetime_peak_spilled: count(stats.lifetimePeaks.spilled),
      cap: stats.cap == unlimited ? .max : count(stats.cap))
  }
}

extension mh_range {
  fileprivate init(_ range: HeldRange) {
    let state =
      switch range.state {
      case .live: MH_RANGE_LIVE
      case .cached: MH_RANGE_CACHED
      case .inFlight: MH_RANGE_IN_FLIGHT
      }
    self.init(
      struct_size: MemoryLayout<mh_range>.size, heap: UInt64(range.heap),
      offset: UInt64(range.bytes.lowerBound), size: UInt64(range.bytes.count),
      requested: UInt64(range.requested),
      address: UnsafeMutableRawPointer(bitPattern: range.address),
      stream: range.stream, pool: range.pool, state: Int32(state),
      is_spilled: range.isSpilled ? 1 : 0)
  }
}
