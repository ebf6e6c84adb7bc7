import CCUDADriver
import HeapCore

/// Following queued work. A fence is a CUDA event.
extension GPU {
  func makeEvent(on stream: Stream) throws(DeviceError) -> Fence {
    if stream == Self.everyStream { return try makeEventOnAllStreams(orOn: 0) }
    return try withContext { () throws(DeviceError) in
      // An event must come from the GPU that the stream belongs to.
      var (owner, popped) = (context, Handle(0))
      if Self.defaultStreams.contains(stream) {
        owner = try peerContext(Int(stream - Self.defaultStreams.lowerBound))
      } else {
        try driver.check(driver.streamContext(Self.handle(of: stream), &owner), "find a stream")
      }
      try driver.check(driver.pushContext(owner), "use the stream's GPU")
      defer { _ = driver.popContext(&popped) }
      guard !isCapturing(stream) else { throw DeviceError("the stream is being captured") }
      return try makeEvent { driver.recordEvent($0, Self.handle(of: stream)) }
    }
  }

  /// An event after the work of every stream. An older driver can only follow `stream`.
  func makeEventOnAllStreams(orOn stream: Stream) throws(DeviceError) -> Fence {
    guard let record = driver.recordContextEvent else { return try makeEvent(on: stream) }
    return try withContext { () throws(DeviceError) in try makeEvent { record(context, $0) } }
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
      isCapturing(stream)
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

  private func isCapturing(_ stream: Stream) -> Bool {
    var status: Int32 = 0
    return driver.captureStatus(Self.handle(of: stream), &status) != 0 || status != 0
  }

  /// `MH_EVERY_STREAM`.
  private static var everyStream: Stream { 0x7FFF }

  /// `MH_DEFAULT_STREAM_OF` each GPU.
  private static var defaultStreams: Range<Stream> { 0x8000..<0x8100 }

  /// The driver would follow a made-up number as a pointer. 1 and 2 are its own named streams.
  static func handle(of stream: Stream) -> Handle {
    (3..<65536).contains(stream) ? 0 : stream
  }
}
