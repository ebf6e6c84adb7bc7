import Metal
import Testing

/// The other tests mean something only if the stand-in objects to what Metal would punish.
struct StandInTests {
  let gpu = StandInGPU(collectsViolations: true)

  func makeHeap(size: Int = 1 << 20) -> (any MTLHeap)? {
    let descriptor = MTLHeapDescriptor()
    (descriptor.type, descriptor.size, descriptor.resourceOptions) = (.placement, size, [])
    return autoreleasepool { gpu.makeHeap(descriptor: descriptor) }
  }

  func place(_ length: Int, at offset: Int, in heap: (any MTLHeap)?) -> (any MTLBuffer)? {
    autoreleasepool { heap?.makeBuffer(length: length, options: [], offset: offset) }
  }

  @Test func refusesBadPlacements() {
    let heap = makeHeap()
    #expect(place(256, at: 100, in: heap) == nil)
    #expect(place(512, at: (1 << 20) - 256, in: heap) == nil)
    #expect(makeHeap(size: gpu.maxBufferLength + 1) == nil)
    #expect(gpu.violations.map { $0.prefix(10) } == ["misaligned", "buffer out", "oversized "])
  }

  @Test func queuedWorkHoldsItsBufferUntilItHasRun() throws {
    let heap = makeHeap()
    let commands = try #require(autoreleasepool { gpu.makeCommandQueue()?.makeCommandBuffer() })
    autoreleasepool {
      let encoder = commands.makeBlitCommandEncoder()
      encoder?.fill(buffer: place(1024, at: 0, in: heap)!, range: 0..<1024, value: 7)
      encoder?.endEncoding()
    }
    #expect(place(256, at: 768, in: heap) == nil)
    #expect(gpu.violations == ["overlap with a buffer in use"])
    commands.commit()
    commands.waitUntilCompleted()
    #expect(autoreleasepool { place(256, at: 768, in: heap)?.contents().load(as: UInt8.self) } == 7)
  }

  /// The working set is 6 GiB, and none of it is touched.
  @Test(arguments: [(2, MTLCommandBufferStatus.completed), (3, .error)])
  func aCommandBufferWiresWholeHeaps(count: Int, status: MTLCommandBufferStatus) throws {
    let heaps = (0..<count).map { _ in makeHeap(size: 3 << 30) }
    let commands = try #require(autoreleasepool { gpu.makeCommandQueue()?.makeCommandBuffer() })
    autoreleasepool {
      let buffers = heaps.compactMap { place(4, at: 0, in: $0) }
      let encoder = commands.makeBlitCommandEncoder()
      for buffer in buffers { encoder?.fill(buffer: buffer, range: 0..<4, value: 7) }
      encoder?.endEncoding()
      commands.commit()
      commands.waitUntilCompleted()
      #expect(commands.status == status)
      #expect(buffers[0].contents().load(as: UInt8.self) == (status == .error ? 0 : 7))
    }
    withExtendedLifetime(heaps) {}
  }

  @Test func objectsToAnOpenEncoderAtACommitAndToAHandlerAfterIt() throws {
    let commands = try #require(autoreleasepool { gpu.makeCommandQueue()?.makeCommandBuffer() })
    let encoder = autoreleasepool { commands.makeBlitCommandEncoder() }
    commands.commit()
    encoder?.endEncoding()
    commands.commit()
    commands.addCompletedHandler { _ in }
    commands.waitUntilCompleted()
    #expect(
      gpu.violations == [
        "commit() on a command buffer that is encoding", "handler added after the commit",
      ])
  }

  @Test func objectsToReleasingAHeapInUse() {
    var heap = makeHeap()
    let buffer = place(256, at: 0, in: heap)
    heap = nil
    withExtendedLifetime(buffer) { #expect(gpu.violations == ["heap released while in use"]) }
  }
}
