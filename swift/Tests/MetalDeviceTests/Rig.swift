import HeapCore
import Metal
import MetalDevice
import Testing

/// The real allocator and the real device, on a stand-in GPU with 64 MiB of RAM.
final class Rig {
  let gpu: StandInGPU
  let device: MetalDevice
  let allocator: Allocator
  private let queue: any MTLCommandQueue
  private var commands: (any MTLCommandBuffer)?

  init(
    isPrivate: Bool = false, ramBudget: Int = unlimited,
    model change: (inout StandInGPU.Model) -> Void = { _ in },
    settings configure: (inout Settings) -> Void = { _ in }
  ) throws {
    var (model, settings) = (StandInGPU.Model(), Settings())
    (model.ram, model.maxBufferLength) = (64.mebibytes, 32.mebibytes)
    change(&model)
    configure(&settings)
    gpu = StandInGPU(model, collectsViolations: true)
    queue = try #require(gpu.makeCommandQueue())
    device = MetalDevice(gpu: gpu, privateStorage: isPrivate, ramBudget: ramBudget)
    allocator = try Allocator(device: device, settings: settings)
  }

  func allocate(_ size: Int, stream: UInt64 = 0) throws(AllocatorError) -> Address {
    try allocator.allocate(UInt(size), stream: stream)
  }

  func buffer(_ address: Address) -> any MTLBuffer {
    Unmanaged<AnyObject>.fromOpaque(UnsafeRawPointer(bitPattern: address)!).takeUnretainedValue()
      as! any MTLBuffer
  }

  func bytes(_ address: Address) throws -> UnsafeMutableRawBufferPointer {
    let block = try allocator.describe(address)
    return UnsafeMutableRawBufferPointer(start: block.contents, count: block.requested)
  }

  /// Adds to the open command buffer, which holds what it uses until it has run.
  func encode(_ body: (any MTLBlitCommandEncoder) -> Void) {
    autoreleasepool {
      commands = commands ?? queue.makeCommandBuffer()
      let encoder = commands!.makeBlitCommandEncoder()!
      body(encoder)
      encoder.endEncoding()
    }
  }

  func fill(_ address: Address, with value: UInt8, count: Int = 4) {
    encode { $0.fill(buffer: buffer(address), range: 0..<count, value: value) }
  }

  func copy(_ count: Int, from source: Address, to target: Address, at offset: Int = 0) {
    encode {
      $0.copy(
        from: buffer(source), sourceOffset: 0, to: buffer(target), destinationOffset: offset,
        size: count)
    }
  }

  func commit(andWait waits: Bool = true) {
    commands?.commit()
    if waits { commands?.waitUntilCompleted() }
    commands = nil
  }

  func flushAsTorchDoes() {
    allocator.setFlushCallback { [unowned self] in
      commit()
      return .done
    }
  }

  func check(sourceLocation: SourceLocation = #_sourceLocation) throws {
    try allocator.validate()
    #expect(gpu.violations == [], sourceLocation: sourceLocation)
  }
}

/// GPUs that place buffers differently.
enum Kind: CaseIterable {
  case appleSilicon, coarselyAligned, paravirtual, intel, withOverhead

  var hasHeaps: Bool { self == .appleSilicon || self == .coarselyAligned }

  func shape(_ model: inout StandInGPU.Model) {
    switch self {
    case .appleSilicon: break
    case .coarselyAligned: model.alignment = 64.kibibytes
    case .paravirtual: model.name = "Apple Paravirtual device"
    case .intel: model.isAppleSilicon = false
    case .withOverhead: model.placementOverhead = 64
    }
  }
}
