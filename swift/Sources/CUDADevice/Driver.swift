import CCUDADriver
import HeapCore

typealias Status = Int32
/// A context, stream, event or page, as the driver names it.
typealias Handle = UInt64
typealias Out<Value> = UnsafeMutablePointer<Value>

/// The driver's entry points. It is loaded at run time, so one build serves machines without it.
struct Driver {
  let errorText: @convention(c) (Status, Out<UnsafePointer<CChar>?>) -> Status
  let start: @convention(c) (UInt32) -> Status
  let deviceCount: @convention(c) (Out<Int32>) -> Status
  let device: @convention(c) (Out<Int32>, Int32) -> Status
  let readAttribute: @convention(c) (Out<Int32>, Int32, Int32) -> Status
  let totalMemory: @convention(c) (Out<Int>, Int32) -> Status
  let memoryInfo: @convention(c) (Out<Int>, Out<Int>) -> Status

  let contextState: @convention(c) (Int32, Out<UInt32>, Out<Int32>) -> Status
  let retainContext: @convention(c) (Out<Handle>, Int32) -> Status
  let releaseContext: @convention(c) (Int32) -> Status
  let pushContext: @convention(c) (Handle) -> Status
  let popContext: @convention(c) (Out<Handle>) -> Status
  let streamContext: @convention(c) (Handle, Out<Handle>) -> Status
  let synchronize: @convention(c) () -> Status
  let exchangeCaptureMode: @convention(c) (Out<Int32>) -> Status
  let captureStatus: @convention(c) (Handle, Out<Int32>) -> Status

  let pageSize: @convention(c) (Out<Int>, UnsafePointer<cu_page_properties>, Int32) -> Status
  let reserve: @convention(c) (Out<Address>, Int, Int, Address, UInt64) -> Status
  let unreserve: @convention(c) (Address, Int) -> Status
  let createPage:
    @convention(c) (Out<Handle>, Int, UnsafePointer<cu_page_properties>, UInt64) -> Status
  let releasePage: @convention(c) (Handle) -> Status
  let map: @convention(c) (Address, Int, Int, Handle, UInt64) -> Status
  let unmap: @convention(c) (Address, Int) -> Status
  let setAccess: @convention(c) (Address, Int, UnsafePointer<cu_access>, Int) -> Status
  let fill: @convention(c) (Address, UInt8, Int, Handle) -> Status
  let copy: @convention(c) (Address, Address, Int, Handle) -> Status

  let createStream: @convention(c) (Out<Handle>, UInt32) -> Status
  let destroyStream: @convention(c) (Handle) -> Status
  let followEvent: @convention(c) (Handle, Handle, UInt32) -> Status

  let createEvent: @convention(c) (Out<Handle>, UInt32) -> Status
  let destroyEvent: @convention(c) (Handle) -> Status
  let queryEvent: @convention(c) (Handle) -> Status
  let awaitEvent: @convention(c) (Handle) -> Status
  let timeBetween: @convention(c) (Out<Float>, Handle, Handle) -> Status
  let recordEvent: @convention(c) (Handle, Handle) -> Status
  /// These two came with CUDA 12.5.
  let orderContext: (@convention(c) (Handle, Handle) -> Status)?
  let recordContextEvent: (@convention(c) (Handle, Handle) -> Status)?

  /// The process that loaded it. A forked child may inherit the driver's own locks, taken.
  nonisolated(unsafe) private static var owner: pid_t = 0

  init() throws(DeviceError) {
    guard Self.owner == 0 || Self.owner == getpid() else {
      throw DeviceError("the cuda device cannot be used in a forked child: use the spawn method")
    }
    guard let library = dlopen("libcuda.so.1", RTLD_NOW) else {
      throw DeviceError(
        "the NVIDIA driver (libcuda.so.1) cannot be loaded; install it, or in a container, "
          + "start with the GPU passed through")
    }
    Self.owner = getpid()
    func find<Function>(_ name: String) throws(DeviceError) -> Function {
      guard let symbol = dlsym(library, name) else {
        throw DeviceError("the NVIDIA driver has no \(name); update it to CUDA 11 or later")
      }
      return unsafeBitCast(symbol, to: Function.self)
    }
    errorText = try find("cuGetErrorString")
    start = try find("cuInit")
    deviceCount = try find("cuDeviceGetCount")
    device = try find("cuDeviceGet")
    readAttribute = try find("cuDeviceGetAttribute")
    totalMemory = try find("cuDeviceTotalMem_v2")
    memoryInfo = try find("cuMemGetInfo_v2")
    contextState = try find("cuDevicePrimaryCtxGetState")
    retainContext = try find("cuDevicePrimaryCtxRetain")
    releaseContext = try find("cuDevicePrimaryCtxRelease_v2")
    pushContext = try find("cuCtxPushCurrent_v2")
    popContext = try find("cuCtxPopCurrent_v2")
    streamContext = try find("cuStreamGetCtx")
    synchronize = try find("cuCtxSynchronize")
    exchangeCaptureMode = try find("cuThreadExchangeStreamCaptureMode")
    captureStatus = try find("cuStreamIsCapturing")
    pageSize = try find("cuMemGetAllocationGranularity")
    reserve = try find("cuMemAddressReserve")
    unreserve = try find("cuMemAddressFree")
    createPage = try find("cuMemCreate")
    releasePage = try find("cuMemRelease")
    map = try find("cuMemMap")
    unmap = try find("cuMemUnmap")
    setAccess = try find("cuMemSetAccess")
    fill = try find("cuMemsetD8Async")
    copy = try find("cuMemcpyAsync")
    createStream = try find("cuStreamCreate")
    destroyStream = try find("cuStreamDestroy_v2")
    followEvent = try find("cuStreamWaitEvent")
    awaitEvent = try find("cuEventSynchronize")
    timeBetween = try find("cuEventElapsedTime")
    createEvent = try find("cuEventCreate")
    destroyEvent = try find("cuEventDestroy_v2")
    queryEvent = try find("cuEventQuery")
    recordEvent = try find("cuEventRecord")
    orderContext = try? find("cuCtxWaitEvent")
    recordContextEvent = try? find("cuCtxRecordEvent")
  }

  /// 0 where the driver does not know it.
  func attribute(_ name: Int, of gpu: Int32) -> Int32 {
    var value: Int32 = 0
    return readAttribute(&value, Int32(name), gpu) == 0 ? value : 0
  }

  func granularity(of kind: cu_page_properties) throws(DeviceError) -> Int {
    var (size, kind) = (0, kind)
    try check(pageSize(&size, &kind, 0), "read the GPU's page size")
    return size
  }

  /// `action` completes "the driver could not".
  func check(_ status: Status, _ action: @autoclosure () -> String) throws(DeviceError) {
    if status != 0 { throw error(status, action()) }
  }

  func error(_ status: Status, _ action: String) -> DeviceError {
    var text: UnsafePointer<CChar>?
    _ = errorText(status, &text)
    let cause = text.map { String(cString: $0) } ?? "unknown error"
    return DeviceError("the CUDA driver could not \(action): \(cause) (error \(status))")
  }
}
