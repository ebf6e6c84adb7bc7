import HeapCore
import Metal

/// These remember an object's type without retaining it. Casting an address back would ask the
/// object's private class whether it conforms, and trap on a no.
struct HeapReference { unowned(unsafe) let heap: any MTLHeap }
struct BufferReference { unowned(unsafe) let buffer: any MTLBuffer }

/// Metal objects held by address, with exactly one reference each. Swift references would blur
/// the retain count, which is the only sign that queued work uses a buffer.
enum Objects {
  static func own(_ object: AnyObject) -> Address {
    Address(bitPattern: Unmanaged<AnyObject>.passRetained(object).toOpaque())
  }

  static func release(_ address: Address) { autoreleasepool { unmanaged(address).release() } }

  /// Whether anything but us holds the object, as a command buffer does until it completes.
  static func isHeldByOthers(_ address: Address) -> Bool { retainCount(address) > countWhenAlone }

  /// Asking may itself add a reference, depending on the compiler. So ask of a known object.
  private static let countWhenAlone: Int = {
    let sample = autoreleasepool { own(MTLHeapDescriptor()) }
    defer { release(sample) }
    return retainCount(sample)
  }()

  @inline(never)
  private static func retainCount(_ address: Address) -> Int {
    CFGetRetainCount(unmanaged(address).takeUnretainedValue())
  }

  private static func unmanaged(_ address: Address) -> Unmanaged<AnyObject> {
    .fromOpaque(UnsafeRawPointer(bitPattern: address)!)
  }
}
