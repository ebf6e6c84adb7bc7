// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_allocate")
#endif
public func mh_allocate(
  _ allocator: OpaquePointer!, _ size: Int, _ stream: mh_stream, _ pool: mh_pool,
  _ address: UnsafeMutablePointer<UnsafeMutableRawPointer?>!
) -> mh_status {
  guard let address else { return allocate(allocator, size, stream, pool, nil) }
  let latest = pool == 0 ? borrow(allocator) { $0.takeLatest(UInt(bitPattern: size)) } : nil
  address.pointee = UnsafeMutableRawPointer(bitPattern: latest ?? 0)
  return latest ?? 0 != 0 ? mh_status(MH_OK) : allocate(allocator, size, stream, pool, address)
}

/// Apart, so that the shortest path stays short. The same goes for `release`.
@inline(never)
private func allocate(
  _ allocator: OpaquePointer?, _ size: Int, _ stream: mh_stream, _ pool: mh_pool,
  _ address: UnsafeMutablePointer<UnsafeMutableRawPointer?>?
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    guard let address else { throw null("address") }
    let block = try heap.allocate(UInt(bitPattern: size), stream: stream, pool: pool)
    address.pointee = UnsafeMutableRawPointer(bitPattern: block)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_allocate_at")
#endif
public func mh_allocate_at(
  _ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!, _ size: Int,
  _ stream: mh_stream, _ pool: mh_pool
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    try heap.allocate(
      at: Address(bitPattern: address), size: UInt(bitPattern: size), stream: stream, pool: pool)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_free")
#endif
public func mh_free(_ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!) -> mh_status {
  let block = Address(bitPattern: address)
  let isFreed = borrow(allocator) { $0.freeLatest(block) }
  return isFreed == true ? mh_status(MH_OK) : release(allocator, block)
}

@inline(never)
private func release(_ allocator: OpaquePointer?, _ block: Address) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    if heap.isOrphaned { try heap.abandon(block) } else { try heap.free(block) }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_free_later")
#endif
public func mh_free_later(_ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!)
  -> mh_status
{
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let block = Address(bitPattern: address)
    if heap.isOrphaned { try heap.abandon(block) } else { try heap.freeLater(block) }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_complete")
#endif
public func mh_complete(_ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!)
  -> mh_status
{
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in
    try heap.complete(Address(bitPattern: address))
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_record_stream")
#endif
public func mh_record_stream(
  _ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!, _ stream: mh_stream
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    try heap.recordStream(stream, on: Address(bitPattern: address))
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_declare_stream")
#endif
public func mh_declare_stream(_ allocator: OpaquePointer!, _ stream: mh_stream) -> mh_status {
  call(allocator, whenOrphaned: .skip) { $0.declare(stream) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_allow_peer")
#endif
public func mh_allow_peer(_ allocator: OpaquePointer!, _ ordinal: Int32) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in try heap.allowAccess(from: Int(ordinal)) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_block")
#endif
public func mh_get_block(
  _ allocator: OpaquePointer!, _ address: UnsafeRawPointer!,
  _ block: UnsafeMutablePointer<mh_block>!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let info = try heap.describe(Address(bitPattern: address))
    guard let block else { return }
    try writeSized(
      mh_block(
        struct_size: 0, requested: UInt64(info.requested), size: UInt64(info.size),
        contents: info.contents, stream: info.stream, is_spilled: info.isSpilled ? 1 : 0,
        has_other_streams: info.hasOtherStreams ? 1 : 0, pool: info.pool),
      to: block)
  }
}
