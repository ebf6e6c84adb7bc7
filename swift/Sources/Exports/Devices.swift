import CMetalheap
import CUDADevice
import HeapCore
import HostDevice
import VirtualDevice

#if canImport(MetalDevice)
  import MetalDevice
#endif

/// The one place that knows every device.
func makeDevice(_ choice: mh_device) throws(AllocatorError) -> any Device {
  let isVirtual = choice.is_virtual != 0
  switch Int(choice.kind) {
  case MH_DEVICE_HOST:
    return isVirtual ? VirtualHost() : HostDevice()
  case MH_DEVICE_METAL where isVirtual:
    let device = VirtualMetal()
    if choice.private_storage != 0 { device.spillRoom = nil }
    return device
  case MH_DEVICE_CUDA where isVirtual:
    return VirtualCUDA()
  case MH_DEVICE_METAL:
    #if canImport(MetalDevice)
      do {
        return try MetalDevice(
          ordinal: Int(choice.ordinal), privateStorage: choice.private_storage != 0)
      } catch {
        throw AllocatorError(.device, error.cause)
      }
    #else
      throw AllocatorError(.device, "the metal device needs a Mac")
    #endif
  case MH_DEVICE_CUDA:
    do {
      return try CUDADevice(ordinal: Int(choice.ordinal))
    } catch {
      throw AllocatorError(.device, error.cause)
    }
  default:
    throw AllocatorError(.invalidArgument, "\(choice.kind) is not a kind of device")
  }
}
