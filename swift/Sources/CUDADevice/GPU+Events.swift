import CCUDADriver
import HeapCore

/// Following queued work. A fence is a CUDA event.
extension GPU {
  func makeEvent(on stream: Stream) throws(DeviceError) -> Fence {
    try withContext { () throws(DeviceError) in
      // An event must come from the GPU that the stream belongs to.
      var (owner, popped) = (context, Handle(0))
      if Self.defaultStreams.contains(stream) {
        owner = try peerContext(Int(stream - Self.defaultStreams.lowerBound))
      } else {
        try driver.check(driver.streamContext(Self.handle(of: stream), &owner), "find a stream")
      }
      try driver.check(driver.pushContext(owner), "use the stream's GPU")
      defer { _ = driver.popContext(&popped) }
      guard !isCapturingInContext(stream) else { throw DeviceError("the stream is being captured") }
      return try makeEvent { driver.recordEvent($0, Self.handle(of: stream)) }
    }
  }

  /// Outside a capture, an error means that the context is lost, and its queue with it.
  func hasPassed(_ event: Fence) -> Bool {
    guard let status = try? withContext({ Int(driver.queryEvent(event)) }) else { return true }
    return status != cu_error_not_ready
      && !(cu_first_capture_error...cu_last_capture_error).contains(status)
  }

  func destroyEvent(_ event: Fence) { _ = try? withContext { driver.destroyEvent(event) } }

  func synchronize() { if context != 0 { _ = try? withContext { driver.synchronize() } } }

  func fill(_ extent: Extent, with byte: UInt8, on stream: Stream) {
    _ = try? withContext {
      isCapturingInContext(stream)
        ? 0 : driver.fill(extent.start, byte, extent.length, Self.handle(of: stream))
    }
  }

  /// Expects the context.
  func makeEvent(isTimed: Bool = false, recordedBy record: (Fence) -> Status) throws(DeviceError)
    -> Fence
  {
    var event: Fence = 0
    let flags = UInt32(isTimed ? 0 : cu_event_disable_timing)
    try driver.check(driver.createEvent(&event, flags), "make an event")
    let status = record(event)
    if status != 0 { _ = driver.destroyEvent(event) }
    try driver.check(status, "record an event")
    return event
  }

  /// The default stream also says so while one that synchronises with it is captured.
  func isCapturing(_ stream: Stream) -> Bool {
    (try? withContext { isCapturingInContext(stream) }) ?? false
  }

  private func isCapturingInContext(_ stream: Stream) -> Bool {
    var status: Int32 = 0
    let failure = Int(driver.captureStatus(Self.handle(of: stream), &status))
    return status != 0 || (cu_first_capture_error...cu_last_capture_error).contains(failure)
  }

  /// `MH_DEFAULT_STREAM_OF` each GPU.
  private static var defaultStreams: Range<Stream> { 0x8000..<0x8100 }

  /// The driver would follow a made-up number as a pointer. 1 and 2 are its own named streams.
  static func handle(of stream: Stream) -> Handle {
    (3..<65536).contains(stream) ? 0 : stream
  }
}
