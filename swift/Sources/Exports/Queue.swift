// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import VirtualDevice

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_empty_cache")
#endif
public func mh_empty_cache(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .skip) { $0.emptyCache() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_flush")
#endif
public func mh_flush(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in try heap.flush() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_flush_callback")
#endif
public func mh_set_flush_callback(
  _ allocator: OpaquePointer!, _ callback: mh_flush_callback!, _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap in
    guard let callback else { return heap.setFlushCallback(nil) }
    heap.setFlushCallback {
      switch Int(callback(context)) {
      case MH_FLUSH_DONE: .done
      case MH_FLUSH_UNSAFE: .unsafe
      default: .interrupted
      }
    }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_wait_callback")
#endif
public func mh_set_wait_callback(
  _ allocator: OpaquePointer!, _ callback: mh_wait_callback!, _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap in
    guard let callback else { return heap.setWaitCallback(nil) }
    heap.setWaitCallback {
      switch Int(callback(context)) {
      case MH_FLUSH_DONE: .done
      case MH_WAIT_DRAINED: .drained
      case MH_FLUSH_UNSAFE: .unsafe
      default: .interrupted
      }
    }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_take_commit_request")
#endif
public func mh_take_commit_request(
  _ allocator: OpaquePointer!, _ wanted: UnsafeMutablePointer<Int32>!
) -> mh_status {
  guard let wanted else { return fail(null("wanted")) }
  wanted.pointee = 0
  return call(allocator, whenOrphaned: .skip) { wanted.pointee = $0.takeCommitRequest() ? 1 : 0 }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_begin_capture")
#endif
public func mh_begin_capture(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .skip) { $0.beginCapture() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_end_capture")
#endif
public func mh_end_capture(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in try heap.endCapture() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_release_pool")
#endif
public func mh_release_pool(_ allocator: OpaquePointer!, _ pool: mh_pool) -> mh_status {
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in
    try heap.releasePool(pool)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_virtual_submit")
#endif
public func mh_virtual_submit(
  _ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!, _ stream: mh_stream
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    let device = try virtualDevice(of: heap)
    guard let address else { return }
    let size = try heap.describe(Address(bitPattern: address)).requested
    heap.withDeviceStill {
      device.submit(using: Address(bitPattern: address), size: size, on: stream)
    }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_virtual_finish")
#endif
public func mh_virtual_finish(_ allocator: OpaquePointer!, _ remaining: Int) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    let queue = try virtualDevice(of: heap).queue
    if queue.hasCommandBuffers && heap.takeCommitRequest() { queue.commit() }
    queue.finish(leaving: remaining < 0 ? .max : remaining)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_virtual_use_command_buffers")
#endif
public func mh_virtual_use_command_buffers(_ allocator: OpaquePointer!, _ operations: Int)
  -> mh_status
{
  call(allocator) { heap throws(AllocatorError) in
    guard operations != 0 else { throw AllocatorError(.invalidArgument, "operations is 0") }
    let queue = try virtualDevice(of: heap).queue
    queue.useCommandBuffers(of: operations < 0 ? .max : operations)
    heap.setWaitCallback(queue.waitForOldest)
  }
}

private func virtualDevice(of allocator: Allocator) throws(AllocatorError) -> VirtualDevice {
  guard let device = allocator.device as? VirtualDevice else {
    throw AllocatorError(.invalidArgument, "the \(allocator.traits.name) device is not virtual")
  }
  return device
}
