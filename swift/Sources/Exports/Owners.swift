// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_owner_callbacks")
#endif
public func mh_set_owner_callbacks(
  _ allocator: OpaquePointer!, _ owner: mh_owner_callback!, _ describe: mh_describe_callback!,
  _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap in
    guard let owner else { return heap.setOwnerCallbacks(nil) }
    let describeHolders = {
      String(unsafeUninitializedCapacity: Int(MH_LONGEST_DESCRIPTION)) { text in
        text.withMemoryRebound(to: CChar.self) {
          max(0, min(describe?(context, $0.baseAddress) ?? 0, Int(MH_LONGEST_DESCRIPTION)))
        }
      }
    }
    heap.setOwnerCallbacks(
      OwnerCallbacks(ownerOfRequest: { owner(context) }, describeHolders: describeHolders))
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_owner")
#endif
public func mh_get_owner(
  _ allocator: OpaquePointer!, _ address: UnsafeRawPointer!,
  _ owner: UnsafeMutablePointer<mh_owner>!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let owner else { throw null("owner") }
    owner.pointee = heap.owner(of: Address(bitPattern: address)) ?? mh_owner(MH_NO_BLOCK)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_owner")
#endif
public func mh_set_owner(
  _ allocator: OpaquePointer!, _ address: UnsafeRawPointer!, _ owner: mh_owner
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { $0.give(Address(bitPattern: address), to: owner) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_mark")
#endif
public func mh_mark(_ allocator: OpaquePointer!, _ number: UInt32) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { $0.mark(Int(number)) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_walk_holders")
#endif
public func mh_walk_holders(
  _ allocator: OpaquePointer!,
  _ visit: (@convention(c) (UnsafeMutableRawPointer?, UnsafePointer<mh_holder>?) -> Void)!,
  _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let visit else { throw null("visit") }
    for holder in heap.holders() { withUnsafePointer(to: mh_holder(holder)) { visit(context, $0) } }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_walk_blocks")
#endif
public func mh_walk_blocks(
  _ allocator: OpaquePointer!,
  _ visit: (
    @convention(c) (UnsafeMutableRawPointer?, UnsafeMutableRawPointer?, UInt64, mh_owner) -> Void
  )!,
  _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let visit else { throw null("visit") }
    for (address, bytes, owner) in heap.liveBlocks() {
      visit(context, UnsafeMutableRawPointer(bitPattern: address), UInt64(bytes), owner)
    }
  }
}

extension mh_holder {
  fileprivate init(_ holder: Holder) {
    let holding = { (it: Holding) in mh_holding(bytes: UInt64(it.bytes), blocks: UInt64(it.blocks))
    }
    let trend = { (it: OwnerTrend) in
      mh_trend(
        bytes: UInt64(it.bytes), steps: UInt64(it.steps), kind: Int32(it.kind.rawValue),
        blocks: UInt32(clamping: it.blocks))
    }
    self.init(
      struct_size: MemoryLayout<mh_holder>.size, owner: holder.owner, now: holding(holder.now),
      at_peak: holding(holder.atPeak), at_highest_peak: holding(holder.atHighestPeak),
      at_mark: holding(holder.atMark), trend: trend(holder.trend),
      recent_trend: trend(holder.recentTrend))
  }
}
