// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import CSystem
import HeapCore
import Paging

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_create")
#endif
public func mh_create(
  _ device: UnsafePointer<mh_device>!, _ settings: UnsafePointer<mh_settings>!,
  _ allocator: UnsafeMutablePointer<OpaquePointer?>!
) -> mh_status {
  do throws(AllocatorError) {
    guard let allocator else { throw null("allocator") }
    allocator.pointee = nil
    // A fork during its first use would leave the child waiting for it for ever.
    _ = messageKey
    let choice = try readSized(device, into: mh_device())
    let made = try Allocator(
      device: makeDevice(choice), settings: Settings(settings), isTended: choice.is_virtual == 0)
    Pager.attach(to: made)
    allocator.pointee = OpaquePointer(Unmanaged.passRetained(made).toOpaque())
    return mh_status(MH_OK)
  } catch {
    return fail(error)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_destroy")
#endif
public func mh_destroy(_ allocator: OpaquePointer!) {
  guard let allocator else { return }
  Unmanaged<Allocator>.fromOpaque(UnsafeRawPointer(allocator)).release()
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_change_settings")
#endif
public func mh_change_settings(
  _ allocator: OpaquePointer!, _ settings: UnsafePointer<mh_settings>!, _ fields: UInt32
) -> mh_status {
  call(allocator, whenOrphaned: .skip) { heap throws(AllocatorError) in
    guard fields <= MH_SETTING_ALL else {
      throw AllocatorError(.invalidArgument, "\(fields) is not a set of MH_SETTING_ bits")
    }
    let given = try Settings(settings)
    try heap.configure { $0.take(Int(fields), from: given) }
    (heap.reclaimer as? Pager)?.noteNewSettings()
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_get_settings")
#endif
public func mh_get_settings(
  _ allocator: OpaquePointer!, _ settings: UnsafeMutablePointer<mh_settings>!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let (current, spillFolder) = heap.currentSettings
    try writeSized(mh_settings(current, spillFolder: spillFolder), to: settings)
  }
}

extension Settings {
  fileprivate init(_ pointer: UnsafePointer<mh_settings>?) throws(AllocatorError) {
    let given = try readSized(pointer, into: mh_settings())
    let bound = { (bytes: UInt64) in bytes == 0 ? nil : Int(min(bytes, UInt64(unlimited))) }
    self.init()
    switch Int(given.policy) {
    case MH_POLICY_ADAPTIVE: policy = .adaptive
    case MH_POLICY_MPS: policy = .mps
    default: throw AllocatorError(.invalidArgument, "\(given.policy) is not a policy")
    }
    permitExceedingSystemRAM = given.forbid_paging == 0
    poison = given.poison != 0
    if given.idle_milliseconds != 0 {
      idleMilliseconds = given.idle_milliseconds < 0 ? nil : Int(given.idle_milliseconds)
    }
    memoryLimit = bound(given.memory_limit)
    hardLimit = bound(given.hard_limit)
    lowWatermark = bound(given.low_watermark)
    spillLimit = bound(given.spill_limit)
    maxBufferLength = bound(given.max_buffer_length)
    largeAllocThreshold = bound(given.large_alloc_threshold)
    if let folder = given.spill_dir {
      spillFolder = String(validatingCString: folder)
      if spillFolder == nil { throw AllocatorError(.invalidArgument, "spill_dir is not UTF-8") }
    }
  }

  fileprivate mutating func take(_ fields: Int, from given: Settings) {
    func take<Value>(_ bit: Int, _ field: inout Value, _ value: Value) {
      if fields & bit != 0 { field = value }
    }
    take(MH_SETTING_POLICY, &policy, given.policy)
    take(MH_SETTING_FORBID_PAGING, &permitExceedingSystemRAM, given.permitExceedingSystemRAM)
    take(MH_SETTING_POISON, &poison, given.poison)
    take(MH_SETTING_IDLE_MILLISECONDS, &idleMilliseconds, given.idleMilliseconds)
    take(MH_SETTING_MEMORY_LIMIT, &memoryLimit, given.memoryLimit)
    take(MH_SETTING_HARD_LIMIT, &hardLimit, given.hardLimit)
    take(MH_SETTING_LOW_WATERMARK, &lowWatermark, given.lowWatermark)
    take(MH_SETTING_SPILL_LIMIT, &spillLimit, given.spillLimit)
    take(MH_SETTING_MAX_BUFFER_LENGTH, &maxBufferLength, given.maxBufferLength)
    take(MH_SETTING_SPILL_DIR, &spillFolder, given.spillFolder)
    take(MH_SETTING_LARGE_ALLOC_THRESHOLD, &largeAllocThreshold, given.largeAllocThreshold)
  }
}

extension mh_settings {
  fileprivate init(_ settings: Settings, spillFolder: UnsafePointer<CChar>?) {
    let bound = { (bytes: Int?) in bytes == unlimited ? UInt64.max : UInt64(bytes ?? 0) }
    self.init(
      struct_size: 0, policy: Int32(settings.policy == .mps ? MH_POLICY_MPS : MH_POLICY_ADAPTIVE),
      forbid_paging: settings.permitExceedingSystemRAM ? 0 : 1, poison: settings.poison ? 1 : 0,
      idle_milliseconds: Int32(settings.idleMilliseconds ?? -1),
      memory_limit: bound(settings.memoryLimit), hard_limit: bound(settings.hardLimit),
      low_watermark: bound(settings.lowWatermark), spill_limit: bound(settings.spillLimit),
      max_buffer_length: bound(settings.maxBufferLength),
      spill_dir: spillFolder, large_alloc_threshold: bound(settings.largeAllocThreshold))
  }
}
