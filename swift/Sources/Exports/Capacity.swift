// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import CUDADevice
import HeapCore
import HostDevice

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_capacity")
#endif
public func mh_get_capacity(
  _ kind: Int32, _ size: UInt64, _ capacity: UnsafeMutablePointer<UInt64>!
) -> mh_status {
  guard let capacity else { return fail(null("capacity")) }
  let size = Int(clamping: size)
  switch Int(kind) {
  case MH_DEVICE_HOST:
    capacity.pointee = UInt64(size - SystemMemory.reserve(of: size))
  case MH_DEVICE_CUDA:
    capacity.pointee = UInt64(size - CUDADevice.reserve(of: size))
  case MH_DEVICE_METAL:
    // The working set that macOS recommends. A real device asks for it.
    capacity.pointee = UInt64(size - (size > 32.gibibytes ? size / 4 : size / 3))
  default:
    return fail(AllocatorError(.invalidArgument, "\(kind) is not a kind of device"))
  }
  return mh_status(MH_OK)
}
