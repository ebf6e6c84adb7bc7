import Glibc
import Synchronization

/// A strict imitation of a Mac's GPU: it reports what real Metal would let pass in silence.
public final class StandInGPU: MTLDevice, Sendable {
  public struct Model: Sendable {
    public var name = "Stand-in GPU"
    public var isAppleSilicon = true
    public var ram = 8 << 30
    public var maxBufferLength = 4 << 30
    public var alignment = 256
    /// Bytes that a buffer takes in a heap beyond its length.
    public var placementOverhead = 0
    /// How long each command buffer takes, in microseconds.
    public var latency: UInt32 = 100

    public init() {}

    /// Tests in other languages choose the model through `METAL_STAND_IN_*` variables.
    static var fromEnvironment: Model {
      let read = { (name: String) in getenv("METAL_STAND_IN_" + name).map { String(cString: $0) } }
      var model = Model()
      model.name = read("NAME") ?? model.name
      model.ram = read("RAM").flatMap { Int($0) } ?? model.ram
      model.maxBufferLength = model.ram / 2
      return model
    }
  }

  private struct Ledger {
    var allocated = 0
    var wired = 0
    var released = 0
    var lingering = 0
    var refusals = 0
    var conduct = Conduct()
    var violations: [String] = []
  }

  public static let system = StandInGPU(.fromEnvironment)
  static let pageSize = 16 << 10

  public let model: Model
  private let collectsViolations: Bool
  private let ledger = Mutex(Ledger())

  /// A broken rule ends the process, unless `collectsViolations` keeps it in `violations`.
  public init(_ model: Model = Model(), collectsViolations: Bool = false) {
    self.model = model
    self.collectsViolations = collectsViolations
  }

  public var violations: [String] { ledger.withLock { $0.violations } }

  public var conduct: Conduct {
    get { ledger.withLock { $0.conduct } }
    set { ledger.withLock { $0.conduct = newValue } }
  }

  /// The bytes of heaps released without being emptied first, which stay in the footprint.
  public var lingering: Int { ledger.withLock { $0.lingering } }

  /// The next `count` heaps or buffers are refused.
  public func refuse(next count: Int) { ledger.withLock { $0.refusals = count } }

  // MARK: MTLDevice

  public var name: String { model.name }
  public var maxBufferLength: Int { model.maxBufferLength }
  public var recommendedMaxWorkingSetSize: UInt64 { UInt64(model.ram / 4 * 3) }
  public var currentAllocatedSize: Int {
    ledger.withLock { $0.allocated + ($0.conduct.flaw == .keepsHeaps ? $0.released : 0) }
  }

  public func supportsFamily(_ gpuFamily: MTLGPUFamily) -> Bool { model.isAppleSilicon }

  public func heapBufferSizeAndAlign(length: Int, options: MTLResourceOptions) -> MTLSizeAndAlign {
    let size = (length + model.placementOverhead + model.alignment - 1) & -model.alignment
    return MTLSizeAndAlign(size: size, align: model.alignment)
  }

  public func makeHeap(descriptor: MTLHeapDescriptor) -> (any MTLHeap)? {
    let options = descriptor.resourceOptions
    guard expect(name != "Apple Paravirtual device", "heap on a paravirtual GPU"),
      expect(model.isAppleSilicon || options.isPrivate, "shared heap off Apple silicon"),
      expect(descriptor.type == .placement, "heap that is not a placement heap"),
      let memory = makeMemory(length: descriptor.size, options: options)
    else { return nil }
    return autoreleased(StandInHeap(memory: memory))
  }

  public func makeBuffer(length: Int, options: MTLResourceOptions) -> (any MTLBuffer)? {
    makeMemory(length: length, options: options).map {
      autoreleased(StandInBuffer(memory: $0, bytes: 0..<length, owner: nil))
    }
  }

  public func makeCommandQueue() -> (any MTLCommandQueue)? { StandInQueue(gpu: self) }

  // MARK: For the other stand-in classes

  @discardableResult
  func expect(_ holds: Bool, _ violation: @autoclosure () -> String) -> Bool {
    guard !holds else { return true }
    let text = violation()
    guard collectsViolations else { fatalError("Metal stand-in: \(text)") }
    ledger.withLock { $0.violations.append(text) }
    return false
  }

  func takeRefusal() -> Bool {
    ledger.withLock {
      guard $0.refusals > 0 else { return false }
      $0.refusals -= 1
      return true
    }
  }

  func countReleasedHeap(size: Int, wasEmptied: Bool) {
    ledger.withLock {
      if $0.conduct.flaw == .keepsHeaps { $0.released += size }
      if !wasEmptied { $0.lingering += size }
    }
  }

  /// Private memory cannot page, so no more of it than RAM can exist.
  func count(_ bytes: Int, options: MTLResourceOptions) -> Bool {
    ledger.withLock {
      if options.isPrivate {
        guard $0.wired + bytes <= model.ram else { return false }
        $0.wired += bytes
      }
      $0.allocated += bytes
      return true
    }
  }

  private func makeMemory(length: Int, options: MTLResourceOptions) -> StandInMemory? {
    guard expect(length > 0, "empty resource"),
      expect(length <= maxBufferLength, "oversized resource of \(length) bytes"), !takeRefusal()
    else { return nil }
    let size = (length + Self.pageSize - 1) & -Self.pageSize
    return StandInMemory(gpu: self, size: size, options: options)
  }
}

extension MTLResourceOptions {
  var isPrivate: Bool { contains(.storageModePrivate) }
}
