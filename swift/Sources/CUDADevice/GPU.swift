import CCUDADriver
import HeapCore

/// One GPU: what it is like, and its primary context, which torch and the CUDA runtime share.
final class GPU {
  let driver: Driver
  let id: Int32
  let size: Int
  let pageSize: Int
  let residentPages: cu_page_properties
  /// Nil where the driver cannot map host pages of the same size.
  let hostPages: cu_page_properties?
  /// Taken at first use: a context costs hundreds of megabytes, and most programs use one GPU.
  private(set) var context: Handle = 0
  private var peerContexts: [Int32: Handle] = [:]

  init(ordinal: Int) throws(DeviceError) {
    let driver = try Driver()
    let id = try driver.findDevice(ordinal)
    let attribute = { (name: Int) in
      var value: Int32 = 0
      return driver.attribute(&value, Int32(name), id) == 0 ? value : 0
    }
    guard attribute(cu_attribute_virtual_memory) != 0 else {
      throw DeviceError(
        "GPU \(ordinal) has no virtual memory support; update the driver, turn on unified memory "
          + "if it is a virtual GPU, or keep torch's own allocator")
    }

    var resident = cu_page_properties()
    resident.type = Int32(cu_allocation_pinned)
    var host = resident
    resident.location = cu_location(type: Int32(cu_location_device), id: id)
    resident.is_rdma_capable = attribute(cu_attribute_rdma_with_virtual_memory) != 0 ? 1 : 0
    host.location = cu_location(
      type: Int32(cu_location_host_numa), id: max(0, attribute(cu_attribute_host_numa_id)))

    var (size, pageSize, hostPageSize) = (0, 0, 0)
    try driver.check(driver.totalMemory(&size, id), "read the GPU's size")
    try driver.check(driver.pageSize(&pageSize, &resident, 0), "read the GPU's page size")
    pageSize = max(pageSize, DeviceTraits.cudaPageSize)
    let mapsHost = driver.pageSize(&hostPageSize, &host, 0) == 0 && hostPageSize <= pageSize
    (self.driver, self.id, self.size, self.pageSize) = (driver, id, size, pageSize)
    (residentPages, hostPages) = (resident, mapsHost ? host : nil)
  }

  deinit {
    if context != 0 { _ = driver.releaseContext(id) }
    for peer in peerContexts.keys { _ = driver.releaseContext(peer) }
  }

  func peerContext(_ ordinal: Int) throws(DeviceError) -> Handle {
    let peer = try driver.findDevice(ordinal)
    let context = if let known = peerContexts[peer] { known } else { try retainContext(of: peer) }
    peerContexts[peer] = context
    return context
  }

  /// Nil while nothing in this process has begun to use the GPU.
  var freeBytes: Int? {
    var (flags, isActive): (UInt32, Int32) = (0, 0)
    if context == 0 { _ = driver.contextState(id, &flags, &isActive) }
    guard context != 0 || isActive != 0 else { return nil }
    var (free, total) = (0, 0)
    return (try? withContext { driver.memoryInfo(&free, &total) }) == 0 ? free : nil
  }

  /// Runs `body` on this GPU, exempt from other threads' graph captures, and leaves the thread as
  /// it was.
  func withContext<Result>(_ body: () throws(DeviceError) -> Result) throws(DeviceError) -> Result {
    if context == 0 { context = try retainContext(of: id) }
    try driver.check(driver.pushContext(context), "use the GPU")
    var (mode, popped) = (Int32(cu_capture_mode_relaxed), Handle(0))
    _ = driver.exchangeCaptureMode(&mode)
    defer {
      _ = driver.exchangeCaptureMode(&mode)
      _ = driver.popContext(&popped)
    }
    return try body()
  }

  private func retainContext(of gpu: Int32) throws(DeviceError) -> Handle {
    var context: Handle = 0
    try driver.check(driver.retainContext(&context, gpu), "start the GPU")
    return context
  }
}

extension Driver {
  func findDevice(_ ordinal: Int) throws(DeviceError) -> Int32 {
    var (count, id): (Int32, Int32) = (0, 0)
    let status = start(0)
    if status != cu_error_no_device {
      try check(status, "start (does nvidia-smi work, and is this process not a fork?)")
      try check(deviceCount(&count), "count the GPUs")
    }
    guard (0..<Int(count)).contains(ordinal) else {
      let problem = count == 0 ? "no GPU" : "no GPU \(ordinal) among its \(count)"
      throw DeviceError(
        "the CUDA driver sees \(problem); check nvidia-smi and CUDA_VISIBLE_DEVICES")
    }
    try check(device(&id, Int32(ordinal)), "open GPU \(ordinal)")
    return id
  }
}
