// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import CSystem
import HeapCore

/// What a C call does in a forked child, where the device did not survive the fork.
enum WhenOrphaned {
  case refuse
  /// It would only let go of something, and a child must be able to clean up.
  case skip
  /// It never reaches the device.
  case proceed
}

/// Runs one C call on its allocator, and turns an error into a status and this thread's message.
@inline(__always)
func call(
  _ handle: OpaquePointer?, whenOrphaned: WhenOrphaned = .refuse,
  _ body: (Allocator) throws(AllocatorError) -> Void
) -> mh_status {
  let status = borrow(handle) {
    do throws(AllocatorError) {
      if !$0.isOrphaned || whenOrphaned == .proceed {
        try body($0)
      } else if whenOrphaned == .refuse {
        throw .orphaned($0.traits)
      }
      return mh_status(MH_OK)
    } catch {
      return fail(error)
    }
  }
  return status ?? fail(null("allocator"))
}

/// The caller keeps the allocator alive, so the hot path need not count a reference.
@inline(__always)
func borrow<Result>(_ handle: OpaquePointer?, _ body: (Allocator) -> Result) -> Result? {
  guard let handle else { return nil }
  return Unmanaged<Allocator>.fromOpaque(UnsafeRawPointer(handle))._withUnsafeGuaranteedRef(body)
}

@inline(never)
func fail(_ error: AllocatorError) -> mh_status {
  CSystem.free(pthread_getspecific(messageKey))
  pthread_setspecific(messageKey, error.message.copiedForC())
  let status =
    switch error.kind {
    case .outOfMemory: MH_OUT_OF_MEMORY
    case .bufferTooLarge: MH_BUFFER_TOO_LARGE
    case .invalidArgument: MH_INVALID_ARGUMENT
    case .foreignAddress: MH_FOREIGN_ADDRESS
    case .notLive: MH_NOT_LIVE
    case .device: MH_DEVICE_ERROR
    case .interrupted: MH_INTERRUPTED
    case .corrupt: MH_CORRUPT
    }
  return mh_status(status)
}

@inline(never)
func null(_ argument: String) -> AllocatorError {
  AllocatorError(.invalidArgument, "\(argument) is NULL")
}

/// Reads a struct that starts with its size. Fields that the caller's version lacks are zero.
func readSized<Value: BitwiseCopyable>(_ pointer: UnsafePointer<Value>?, into zero: Value)
  throws(AllocatorError) -> Value
{
  guard let pointer else { return zero }
  var value = zero
  let count = try sharedSize(pointer)
  withUnsafeMutableBytes(of: &value) {
    $0.copyMemory(from: UnsafeRawBufferPointer(start: pointer, count: count))
  }
  return value
}

/// Writes as much of such a struct as the caller's version has.
@inline(__always)
func writeSized<Value: BitwiseCopyable>(_ value: Value, to pointer: UnsafeMutablePointer<Value>?)
  throws(AllocatorError)
{
  guard let pointer else { throw null("the result") }
  let (count, header) = (try sharedSize(pointer), MemoryLayout<Int>.size)
  if count == MemoryLayout<Value>.size {
    // The usual case, in which a copy of known length needs no call.
    let size = UnsafeRawPointer(pointer).load(as: Int.self)
    pointer.pointee = value
    return UnsafeMutableRawPointer(pointer).storeBytes(of: size, as: Int.self)
  }
  withUnsafeBytes(of: value) {
    UnsafeMutableRawBufferPointer(
      start: UnsafeMutableRawPointer(pointer) + header, count: count - header
    )
    .copyBytes(from: $0[header..<count])
  }
}

private func sharedSize<Value>(_ pointer: UnsafePointer<Value>) throws(AllocatorError) -> Int {
  let size = UnsafeRawPointer(pointer).load(as: Int.self)
  guard size >= MemoryLayout<Int>.size else {
    throw AllocatorError(.invalidArgument, "struct_size is not set: set it to the struct's sizeof")
  }
  return min(size, MemoryLayout<Value>.size)
}

let messageKey: pthread_key_t = {
  var key = pthread_key_t()
  pthread_key_create(&key) { CSystem.free($0) }
  return key
}()

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_last_error")
#endif
public func mh_last_error() -> UnsafePointer<CChar>! {
  let none: StaticString = ""
  let message =
    UnsafeRawPointer(pthread_getspecific(messageKey)) ?? UnsafeRawPointer(none.utf8Start)
  return message.assumingMemoryBound(to: CChar.self)
}
