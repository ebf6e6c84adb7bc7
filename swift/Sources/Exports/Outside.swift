// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_outside")
#endif
public func mh_get_outside(
  _ allocator: OpaquePointer!, _ outside: UnsafeMutablePointer<mh_outside>!
)
  -> mh_status
{
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let bytes = heap.outside()
    let kinds = mh_outside(
      struct_size: 0, anonymous: UInt64(bytes.anonymous), files: UInt64(bytes.files),
      shared: UInt64(bytes.shared), driver: UInt64(bytes.driver))
    try writeSized(kinds, to: outside)
  }
}
