import Paging
import Testing
import VirtualDevice

@testable import HeapCore

enum Like: CaseIterable {
  case host, cuda, metal

  /// Those with a queue.
  static let queued: [Like] = [.cuda, .metal]

  func makeDevice() -> VirtualDevice {
    switch self {
    case .host: VirtualHost()
    case .cuda: VirtualCUDA()
    case .metal: VirtualMetal()
    }
  }
}

/// An allocator on a virtual device, checked after every call made through it.
struct Rig {
  let device: VirtualDevice
  let heap: Allocator

  init(
    _ like: Like, limit: Int? = nil, traits: (inout DeviceTraits) -> Void = { _ in },
    _ configure: (inout Settings) -> Void
  ) throws {
    var settings = Settings()
    settings.memoryLimit = limit
    configure(&settings)
    device = like.makeDevice()
    traits(&device.traits)
    heap = try Allocator(device: device, settings: settings)
    Pager.attach(to: heap)
  }

  init(_ like: Like, limit: Int? = nil) throws { try self.init(like, limit: limit) { _ in } }

  var stats: Stats { heap.stats() }

  @discardableResult
  func allocate(_ size: Int, on stream: Stream = 0, pool: Pool = 0) throws -> Address {
    defer { check() }
    return try heap.allocate(UInt(size), stream: stream, pool: pool)
  }

  func free(_ address: Address) throws {
    try heap.free(address)
    check()
  }

  /// Leaves `size` bytes in the cache.
  func cache(_ size: Int, on stream: Stream = 0) throws { try free(allocate(size, on: stream)) }

  /// Leaves `size` bytes in flight, where no later request can reuse them.
  func putInFlight(_ size: Int) throws {
    let address = try allocate(size)
    device.submit(using: address, size: size, on: 7)
    try heap.recordStream(7, on: address)
    try free(address)
  }

  func change(_ body: (inout Settings) -> Void) throws {
    try heap.configure(body)
    check()
  }

  func check() {
    #expect(throws: Never.self) { try heap.validate() }
    #expect(device.violations == [])
    #expect(device.heldBytes == heap.peekStats().held)
  }
}

/// The error that `body` throws, if it is the allocator's.
func failure(of body: () throws -> some Any) -> AllocatorError? {
  do {
    _ = try body()
    return nil
  } catch {
    return error as? AllocatorError
  }
}

/// SplitMix64.
struct Seeded: RandomNumberGenerator {
  var state: UInt64

  mutating func next() -> UInt64 {
    state &+= 0x9E37_79B9_7F4A_7C15
    let first = (state ^ (state >> 30)) &* 0xBF58_476D_1CE4_E5B9
    let second = (first ^ (first >> 27)) &* 0x94D0_49BB_1331_11EB
    return second ^ (second >> 31)
  }

  mutating func below(_ bound: Int) -> Int { Int(next() % UInt64(bound)) }
}
