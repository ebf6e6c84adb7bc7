#if os(Linux)
  import Testing

  @testable import HeapCore
  @testable import HostDevice

  @Suite struct HintTests {
    /// The blocks share pages, and the first ones are resident.
    @Test(arguments: [Policy.adaptive, .mps]) func noHintChangesAnyContents(policy: Policy) throws {
      let (scratch, device, size) = (try Scratch(), HostDevice(), 3.mebibytes + 4096)
      var settings = Settings()
      (settings.memoryLimit, settings.spillFolder) = (32.mebibytes, scratch.path)
      settings.policy = policy
      let heap = try Allocator(device: device, settings: settings)
      _ = heap.ledger.beginExceeding()  // Only the first time is there a warning.
      let blocks = try (1...16).map { (name: UInt8) in
        let start = UnsafeMutableRawPointer(bitPattern: try heap.allocate(UInt(size)))
        start?.initializeMemory(as: UInt8.self, repeating: name, count: size)
        return UnsafeRawBufferPointer(start: start, count: size)
      }
      #expect(heap.stats().spilled > 0)
      for block in blocks {
        let address = Address(bitPattern: block.baseAddress)
        heap.mapAfresh(address)
        for direction in [Direction.eviction, .fetch] {
          _ = device.awaitHint(device.startHint(direction, address..<address + Address(size)))
          heap.mapAfresh(address)
        }
      }
      for (name, block) in zip(UInt8(1)..., blocks) {
        #expect(stride(from: 0, to: size, by: 4096).allSatisfy { block[$0] == name })
      }
    }
  }
#endif
