// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import VirtualDevice

#if canImport(MetalDevice)
  import MetalDevice
#endif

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
    heap.setWaitCallback { mayDrain in
      switch Int(callback(context, mayDrain ? 1 : 0)) {
      case MH_FLUSH_DONE: .done
      case MH_WAIT_DRAINED: .drained
      case MH_FLUSH_UNSAFE: .declined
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
  wanted.pointee = Int32(MH_COMMIT_NOT_YET)
  return call(allocator, whenOrphaned: .skip) {
    switch $0.takeCommitRequest() {
    case .notYet: break
    case .once: wanted.pointee = Int32(MH_COMMIT_ONCE)
    case .each: wanted.pointee = Int32(MH_COMMIT_EACH)
    }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_set_use_callback")
#endif
public func mh_set_use_callback(
  _ allocator: OpaquePointer!, _ callback: mh_use_callback!, _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in
    #if canImport(MetalDevice)
      if let device = heap.device as? MetalDevice {
        guard let callback else { return device.setUseCallback(nil) }
        return device.setUseCallback { callback(context, UnsafeRawPointer(bitPattern: $0)) != 0 }
      }
    #endif
    throw AllocatorError(.invalidArgument, "the \(heap.traits.name) device is not Metal")
  }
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
    try virtualDevice(of: heap).queue.finish(leaving: remaining < 0 ? .max : remaining)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_virtual_end_request")
#endif
public func mh_virtual_end_request(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    let queue = try virtualDevice(of: heap).queue
    // The mps policy stands for torch's own allocator, which does neither.
    guard heap.currentSettings.settings.policy != .mps else { return }
    queue.fence()
    if heap.takeCommitRequest() != .notYet { queue.commit() }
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
