// C entry points to the stand-in, for the imitation of torch's MPS backend beside this file.
// The test library exports them because their names start with mh_.
import Metal

private let gpu = StandInGPU.system

private func object<Object>(at address: UnsafeRawPointer) -> Object {
  Unmanaged<AnyObject>.fromOpaque(address).takeUnretainedValue() as! Object
}

private func owned(_ make: () -> AnyObject?) -> UnsafeMutableRawPointer? {
  autoreleasepool { make().map { Unmanaged.passRetained($0).toOpaque() } }
}

/// `flaw` is the name of a `StandInGPU.Flaw`, or empty.
@_cdecl("mh_stand_in_set_conduct")
public func standInSetConduct(
  isPaused: Bool, microsecondsPerOperation: UInt32, microsecondsToRelease: UInt32,
  flaw: UnsafePointer<CChar>
) {
  var conduct = gpu.conduct
  conduct.isPaused = isPaused
  conduct.microsecondsPerOperation = microsecondsPerOperation
  conduct.microsecondsToRelease = microsecondsToRelease
  conduct.flaw = flaw.pointee == 0 ? nil : StandInGPU.Flaw(rawValue: String(cString: flaw))!
  gpu.conduct = conduct
}

@_cdecl("mh_stand_in_working_set")
public func standInWorkingSet() -> Int { Int(gpu.recommendedMaxWorkingSetSize) }

@_cdecl("mh_stand_in_allocated_size")
public func standInAllocatedSize() -> Int { gpu.currentAllocatedSize }

@_cdecl("mh_stand_in_warn_of_pressure")
public func standInWarnOfPressure() { simulateMemoryPressure(.warning) }

@_cdecl("mh_stand_in_make_buffer")
public func standInMakeBuffer(length: Int) -> UnsafeMutableRawPointer? {
  owned { gpu.makeBuffer(length: length, options: []) }
}

@_cdecl("mh_stand_in_retain")
public func standInRetain(_ address: UnsafeRawPointer) {
  _ = Unmanaged<AnyObject>.fromOpaque(address).retain()
}

@_cdecl("mh_stand_in_release")
public func standInRelease(_ address: UnsafeRawPointer) {
  Unmanaged<AnyObject>.fromOpaque(address).release()
}

@_cdecl("mh_stand_in_retain_count")
public func standInRetainCount(_ address: UnsafeRawPointer) -> Int {
  Unmanaged<AnyObject>.fromOpaque(address)._withUnsafeGuaranteedRef { CFGetRetainCount($0) }
}

@_cdecl("mh_stand_in_contents")
public func standInContents(_ buffer: UnsafeRawPointer) -> UnsafeMutableRawPointer {
  autoreleasepool { (object(at: buffer) as any MTLBuffer).contents() }
}

@_cdecl("mh_stand_in_make_queue")
public func standInMakeQueue() -> UnsafeMutableRawPointer? { owned { gpu.makeCommandQueue() } }

@_cdecl("mh_stand_in_make_commands")
public func standInMakeCommands(queue: UnsafeRawPointer) -> UnsafeMutableRawPointer? {
  owned { (object(at: queue) as any MTLCommandQueue).makeCommandBuffer() }
}

@_cdecl("mh_stand_in_make_encoder")
public func standInMakeEncoder(commands: UnsafeRawPointer) -> UnsafeMutableRawPointer? {
  owned { (object(at: commands) as any MTLCommandBuffer).makeBlitCommandEncoder() }
}

@_cdecl("mh_stand_in_end_encoding")
public func standInEndEncoding(encoder: UnsafeRawPointer) {
  (object(at: encoder) as any MTLBlitCommandEncoder).endEncoding()
}

@_cdecl("mh_stand_in_fill")
public func standInFill(
  encoder: UnsafeRawPointer, buffer: UnsafeRawPointer, offset: Int, size: Int, value: UInt8,
  byAddress: Bool
) {
  let (encoder, range) = (object(at: encoder) as any MTLBlitCommandEncoder, offset..<offset + size)
  if byAddress {
    fillByAddress(with: encoder, buffer: object(at: buffer), range: range, value: value)
  } else {
    encoder.fill(buffer: object(at: buffer), range: range, value: value)
  }
}

@_cdecl("mh_stand_in_copy")
public func standInCopy(
  encoder: UnsafeRawPointer, source: UnsafeRawPointer, sourceOffset: Int, target: UnsafeRawPointer,
  targetOffset: Int, size: Int
) {
  (object(at: encoder) as any MTLBlitCommandEncoder).copy(
    from: object(at: source), sourceOffset: sourceOffset, to: object(at: target),
    destinationOffset: targetOffset, size: size)
}

@_cdecl("mh_stand_in_commit")
public func standInCommit(commands: UnsafeRawPointer) {
  (object(at: commands) as any MTLCommandBuffer).commit()
}

@_cdecl("mh_stand_in_wait")
public func standInWait(commands: UnsafeRawPointer) {
  (object(at: commands) as any MTLCommandBuffer).waitUntilCompleted()
}

@_cdecl("mh_stand_in_add_handler")
public func standInAddHandler(
  commands: UnsafeRawPointer, context: UnsafeRawPointer,
  handler: @escaping @convention(c) (UnsafeRawPointer, UnsafeRawPointer) -> Void
) {
  (object(at: commands) as any MTLCommandBuffer).addCompletedHandler {
    handler(context, Unmanaged<AnyObject>.passUnretained($0).toOpaque())
  }
}

@_cdecl("mh_stand_in_status")
public func standInStatus(commands: UnsafeRawPointer) -> UInt {
  (object(at: commands) as any MTLCommandBuffer).status.rawValue
}
