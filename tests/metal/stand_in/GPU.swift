// C entry points to the stand-in, for the imitation of torch's MPS backend beside this file.
// The test library exports them because their names start with mh_.
import Metal
import Synchronization

private let gpu = StandInGPU.system

private func object<Object>(at address: UnsafeRawPointer) -> Object {
  Unmanaged<AnyObject>.fromOpaque(address).takeUnretainedValue() as! Object
}

/// A command queue and its open command buffer, as in torch's `MPSStream`.
private final class CommandStream: @unchecked Sendable {
  let queue = gpu.makeCommandQueue()!
  let unfinished = Mutex(0)
  private var commands: (any MTLCommandBuffer)?

  var open: any MTLCommandBuffer {
    commands = commands ?? autoreleasepool { queue.makeCommandBuffer() }
    return commands!
  }

  func encode(_ body: (any MTLBlitCommandEncoder) -> Void) {
    autoreleasepool {
      guard let encoder = open.makeBlitCommandEncoder() else { return }
      body(encoder)
      encoder.endEncoding()
    }
  }

  func commit(andWait waits: Bool) {
    let committed = open
    commands = nil
    unfinished.withLock { $0 += 1 }
    committed.addCompletedHandler { [self] _ in unfinished.withLock { $0 -= 1 } }
    committed.commit()
    if waits { committed.waitUntilCompleted() }
  }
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
  autoreleasepool {
    gpu.makeBuffer(length: length, options: []).map {
      Unmanaged<AnyObject>.passRetained($0).toOpaque()
    }
  }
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

@_cdecl("mh_stand_in_make_stream")
public func standInMakeStream() -> UnsafeMutableRawPointer {
  Unmanaged.passRetained(CommandStream()).toOpaque()
}

@_cdecl("mh_stand_in_fill")
public func standInFill(
  stream: UnsafeRawPointer, buffer: UnsafeRawPointer, offset: Int, size: Int, value: UInt8
) {
  (object(at: stream) as CommandStream).encode {
    $0.fill(buffer: object(at: buffer), range: offset..<offset + size, value: value)
  }
}

@_cdecl("mh_stand_in_copy")
public func standInCopy(
  stream: UnsafeRawPointer, source: UnsafeRawPointer, sourceOffset: Int, target: UnsafeRawPointer,
  targetOffset: Int, size: Int
) {
  (object(at: stream) as CommandStream).encode {
    $0.copy(
      from: object(at: source), sourceOffset: sourceOffset, to: object(at: target),
      destinationOffset: targetOffset, size: size)
  }
}

@_cdecl("mh_stand_in_commit")
public func standInCommit(stream: UnsafeRawPointer, waits: Bool) {
  (object(at: stream) as CommandStream).commit(andWait: waits)
}

@_cdecl("mh_stand_in_unfinished")
public func standInUnfinished(stream: UnsafeRawPointer) -> Int {
  (object(at: stream) as CommandStream).unfinished.withLock { $0 }
}

@_cdecl("mh_stand_in_open_commands")
public func standInOpenCommands(stream: UnsafeRawPointer) -> UnsafeMutableRawPointer {
  Unmanaged<AnyObject>.passUnretained((object(at: stream) as CommandStream).open).toOpaque()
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

@_cdecl("mh_stand_in_error_code")
public func standInErrorCode(commands: UnsafeRawPointer) -> UInt {
  ((object(at: commands) as any MTLCommandBuffer).error as? MTLCommandBufferError)?.code.rawValue
    ?? 0
}
