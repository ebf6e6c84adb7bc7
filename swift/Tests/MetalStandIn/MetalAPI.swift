// The part of Metal that metalheap and its tests use, declared as Apple's documentation and the
// SDK's generated Swift interface declare it. Linux tests build this folder as the module `Metal`.

public struct MTLResourceOptions: OptionSet, Sendable {
  public let rawValue: UInt
  public init(rawValue: UInt) { self.rawValue = rawValue }

  public static let storageModeShared = Self([])
  public static let storageModePrivate = Self(rawValue: 2 << 4)
  public static let hazardTrackingModeUntracked = Self(rawValue: 1 << 8)
  public static let hazardTrackingModeTracked = Self(rawValue: 2 << 8)
}

public enum MTLHeapType: Int, Sendable { case automatic, placement }

public enum MTLGPUFamily: Int, Sendable { case apple7 = 1007 }

public enum MTLPurgeableState: UInt, Sendable {
  case keepCurrent = 1
  case nonVolatile, volatile, empty
}

public enum MTLCommandBufferStatus: UInt, Sendable {
  case notEnqueued, enqueued, committed, scheduled, completed, error
}

public struct MTLCommandBufferError: Error {
  public enum Code: UInt, Sendable { case outOfMemory = 8 }
  public let code: Code
}

public struct MTLSizeAndAlign: Sendable {
  public var size: Int
  public var align: Int
}

public class MTLHeapDescriptor {
  public var size = 0
  public var type = MTLHeapType.automatic
  public var resourceOptions = MTLResourceOptions.storageModePrivate

  public init() {}
}

public protocol MTLDevice: AnyObject {
  var name: String { get }
  var maxBufferLength: Int { get }
  var recommendedMaxWorkingSetSize: UInt64 { get }
  var currentAllocatedSize: Int { get }
  func supportsFamily(_ gpuFamily: MTLGPUFamily) -> Bool
  func heapBufferSizeAndAlign(length: Int, options: MTLResourceOptions) -> MTLSizeAndAlign
  func makeHeap(descriptor: MTLHeapDescriptor) -> (any MTLHeap)?
  func makeBuffer(length: Int, options: MTLResourceOptions) -> (any MTLBuffer)?
  func makeCommandQueue() -> (any MTLCommandQueue)?
}

public protocol MTLHeap: AnyObject {
  var size: Int { get }
  func makeBuffer(length: Int, options: MTLResourceOptions, offset: Int) -> (any MTLBuffer)?
  func setPurgeableState(_ state: MTLPurgeableState) -> MTLPurgeableState
}

public protocol MTLBuffer: AnyObject {
  var length: Int { get }
  var heap: (any MTLHeap)? { get }
  var resourceOptions: MTLResourceOptions { get }
  func contents() -> UnsafeMutableRawPointer
}

public protocol MTLCommandQueue: AnyObject {
  func makeCommandBuffer() -> (any MTLCommandBuffer)?
  func makeCommandBufferWithUnretainedReferences() -> (any MTLCommandBuffer)?
}

public protocol MTLCommandBuffer: AnyObject {
  var status: MTLCommandBufferStatus { get }
  var error: (any Error)? { get }
  func makeBlitCommandEncoder() -> (any MTLBlitCommandEncoder)?
  func addCompletedHandler(_ block: @escaping (any MTLCommandBuffer) -> Void)
  func commit()
  func waitUntilCompleted()
}

public protocol MTLBlitCommandEncoder: AnyObject {
  func fill(buffer: any MTLBuffer, range: Range<Int>, value: UInt8)
  func copy(
    from sourceBuffer: any MTLBuffer, sourceOffset: Int, to destinationBuffer: any MTLBuffer,
    destinationOffset: Int, size: Int)
  func endEncoding()
}

// swift-format-ignore: AlwaysUseLowerCamelCase
public func MTLCopyAllDevices() -> [any MTLDevice] {
  requireAutoreleasePool()
  return [StandInGPU.system]
}
