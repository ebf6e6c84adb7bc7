import CCUDADriver
import HeapCore

/// Copies between the GPU's pages and the host's, on a stream for each direction.
final class Link {
  private let gpu: GPU
  private let streams: Streams
  private var lines: [Backing: Handle] = [:]
  /// Timed events on each side of a stream's wait for a copy, oldest first.
  private var waits: ArraySlice<(before: Fence, after: Fence)> = []
  private var idle = 0

  init(of gpu: GPU, streams: Streams) { (self.gpu, self.streams) = (gpu, streams) }

  deinit {
    for (before, after) in waits { [before, after].forEach(gpu.destroyEvent) }
    for line in lines.values { _ = try? gpu.withContext { gpu.driver.destroyStream(line) } }
  }

  var idleNanoseconds: Int {
    while let (before, after) = waits.first, gpu.hasPassed(after) {
      var milliseconds: Float = 0
      _ = try? gpu.withContext { gpu.driver.timeBetween(&milliseconds, before, after) }
      idle += max(0, Int(exactly: (milliseconds * 1e6).rounded()) ?? 0)
      [before, after].forEach(gpu.destroyEvent)
      waits.removeFirst()
    }
    return idle
  }

  func startCopy(from source: Extent, to target: Extent, after stream: Stream) throws(DeviceError)
    -> (fence: Fence, stream: Stream)
  {
    let (driver, backing) = (gpu.driver, target.heap.backing)
    let line = source.heap.backing == backing ? stream : try self.line(to: backing)
    if line != stream {
      let start = try gpu.makeEvent(on: stream)
      defer { gpu.destroyEvent(start) }
      let status = try gpu.withContext { driver.followEvent(line, start, 0) }
      try driver.check(status, "order a copy")
    }
    return try gpu.withContext { () throws(DeviceError) in
      // The event is made first, since a copy that nothing can wait for must not begin.
      let end = try gpu.makeEvent {
        let status = driver.copy(target.start, source.start, source.length, GPU.handle(of: line))
        return status != 0 ? status : driver.recordEvent($0, GPU.handle(of: line))
      }
      return (end, line)
    }
  }

  func follow(_ end: Fence, on stream: Stream) throws(DeviceError) {
    guard !gpu.hasPassed(end) else { return }
    _ = idleNanoseconds
    let (driver, handle) = (gpu.driver, GPU.handle(of: stream))
    try gpu.withContext { () throws(DeviceError) in
      let mark = { [gpu] in try? gpu.makeEvent(isTimed: true) { driver.recordEvent($0, handle) } }
      let (before, status, after) = (mark(), driver.followEvent(handle, end, 0), mark())
      if let before, let after {
        waits.append((before, after))
      } else {
        (before ?? after).map(gpu.destroyEvent)
      }
      try driver.check(status, "order a copy")
    }
  }

  private func line(to backing: Backing) throws(DeviceError) -> Handle {
    if let known = lines[backing] { return known }
    var made: Handle = 0
    let status = try gpu.withContext {
      gpu.driver.createStream(&made, UInt32(cu_stream_non_blocking))
    }
    try gpu.driver.check(status, "make a stream")
    lines[backing] = made
    streams.add(made)
    return made
  }
}
