// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_paging_callback")
#endif
public func mh_set_paging_callback(
  _ allocator: OpaquePointer!, _ callback: mh_paging_callback!, _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap in
    guard let callback else { return heap.setPagingCallback(nil) }
    heap.setPagingCallback { callback(context, $0) != 0 }
  }
}
