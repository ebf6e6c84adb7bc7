// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_prepare_to_fork")
#endif
public func mh_prepare_to_fork() -> mh_status {
  do throws(AllocatorError) {
    try Allocator.prepareToFork()
    return mh_status(MH_OK)
  } catch {
    return fail(error)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_mark_as_worker")
#endif
public func mh_mark_as_worker(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .skip) { $0.markAsWorker() }
}
