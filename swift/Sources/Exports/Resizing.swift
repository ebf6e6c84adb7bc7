// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_resize")
#endif
public func mh_resize(
  _ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!, _ size: Int,
  _ is_done: UnsafeMutablePointer<Int32>!
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    guard let is_done else { throw null("is_done") }
    is_done.pointee = 0
    if try heap.resize(Address(bitPattern: address), to: UInt(bitPattern: size)) {
      is_done.pointee = 1
    }
  }
}
