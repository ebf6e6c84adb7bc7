import CCUDADriver
import HeapCore
import HostDevice

/// One GPU: what it is like, and its primary context, which torch and the CUDA runtime share.
final class GPU {
  let driver: Driver
  let id: Int32
  let size: Int
  let pageSize: Int
  let sharesHostMemory: Bool
  private var residentPages: PageKinds
  private var hostPages: PageKinds?
  private var nodes: MemoryNodes
  /// Taken at first use: a context costs hundreds of megabytes, and most programs use one GPU.
  private(set) var context: Handle = 0
  private var peerContexts: [Int32: Handle] = [:]

  init(ordinal: Int) throws(DeviceError) {
    let driver = try Driver()
    let id = try driver.findDevice(ordinal)
    guard driver.attribute(cu_attribute_virtual_memory, of: id) != 0 else {
      throw DeviceError(
        "GPU \(ordinal) has no virtual memory support; update the driver, turn on unified memory "
          + "if it is a virtual GPU, or keep torch's own allocator")
    }

    var size = 0
    try driver.check(driver.totalMemory(&size, id), "read the GPU's size")
    residentPages = .resident(on: id, of: driver)
    pageSize = max(try driver.granularity(of: residentPages.plainest), DeviceTraits.cudaPageSize)
    let node = max(0, driver.attribute(cu_attribute_host_numa_id, of: id))
    hostPages = .host(for: id, near: node, of: driver, pageSize: pageSize)
    nodes = MemoryNodes(nearest: Int(node))
    sharesHostMemory = driver.attribute(cu_attribute_integrated, of: id) != 0
    (self.driver, self.id, self.size) = (driver, id, size)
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

  /// What the host's NUMA nodes can give. Throws the reason if the GPU has nowhere to page to.
  func roomForHostPages() throws(DeviceError) -> Int {
    try requireHostPages()
    return nodes.measureRoom()
  }

  private func requireHostPages() throws(DeviceError) {
    if sharesHostMemory {
      throw DeviceError("this GPU's memory is the host's own, so there is nowhere to page to")
    }
    if hostPages == nil {
      throw DeviceError("this driver cannot map host memory, which takes CUDA 12.2 or later")
    }
  }

  /// Expects the context.
  func makePage(_ backing: Backing) throws(DeviceError) -> Handle {
    if backing == .resident { return try residentPages.makePage(size: pageSize, with: driver) }
    try requireHostPages()
    return try hostPages?.makePage(size: pageSize, on: nodes.take(pageSize), with: driver) ?? 0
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
