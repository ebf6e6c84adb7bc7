import CCUDADriver
import HeapCore

/// Copies between the GPU's pages and the host's, on a stream for each direction.
final class Link {
  private let gpu: GPU
  private var streams: [Backing: Handle] = [:]

  init(of gpu: GPU) { self.gpu = gpu }

  deinit {
    for stream in streams.values { _ = try? gpu.withContext { gpu.driver.destroyStream(stream) } }
  }

  func startCopy(from source: Extent, to target: Extent, after stream: Stream) throws(DeviceError)
    -> (fence: Fence, stream: Stream)
  {
    let (driver, start) = (gpu.driver, try gpu.makeEvent(on: stream))
    defer { gpu.destroyEvent(start) }
    return try gpu.withContext { () throws(DeviceError) in
      let backing = target.heap.backing
      let line =
        source.heap.backing == backing ? GPU.handle(of: stream) : try self.stream(to: backing)
      try driver.check(driver.followEvent(line, start, 0), "order a copy")
      // The event is made first, since a copy that nothing can wait for must not begin.
      let end = try gpu.makeEvent(isTimed: true) {
        let status = driver.copy(target.start, source.start, source.length, line)
        return status != 0 ? status : driver.recordEvent($0, line)
      }
      return (end, source.heap.backing == backing ? stream : line)
    }
  }

  func awaitCopy(_ end: Fence, for stream: Stream) -> Int {
    guard !gpu.hasPassed(end) else { return 0 }
    let driver = gpu.driver
    var milliseconds: Float = 0
    try? gpu.withContext {
      let drained = try? gpu.makeEvent(isTimed: true) {
        driver.recordEvent($0, GPU.handle(of: stream))
      }
      _ = driver.awaitEvent(end)
      guard let drained else { return }
      // This fails, as it should, if the stream is still at work.
      _ = driver.timeBetween(&milliseconds, drained, end)
      _ = driver.destroyEvent(drained)
    }
    return max(0, Int(exactly: (milliseconds * 1e6).rounded()) ?? 0)
  }

  private func stream(to backing: Backing) throws(DeviceError) -> Handle {
    if let known = streams[backing] { return known }
    var made: Handle = 0
    let status = gpu.driver.createStream(&made, UInt32(cu_stream_non_blocking))
    try gpu.driver.check(status, "make a stream")
    streams[backing] = made
    return made
  }
}
