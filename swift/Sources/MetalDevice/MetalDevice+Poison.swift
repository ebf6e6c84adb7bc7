import HeapCore
import Metal

extension MetalDevice {
  /// The allocator poisons only idle buffers, so there is no queued work to wait for.
  public func poison(_ extent: Extent, address: Address, stream: HeapCore.Stream) {
    if let bytes = contents(of: extent, address: address) {
      bytes.initializeMemory(as: UInt8.self, repeating: 0xFF, count: extent.length)
    } else {
      autoreleasepool { if let buffer = buffers[address]?.buffer { fillOnGPU(buffer) } }
    }
  }

  private func fillOnGPU(_ buffer: any MTLBuffer) {
    if poisonQueue == nil { poisonQueue = gpu.makeCommandQueue() }
    // A command buffer that retained the buffer could make it look busy after the wait.
    guard let commands = poisonQueue?.makeCommandBufferWithUnretainedReferences(),
      let encoder = commands.makeBlitCommandEncoder()
    else { return }
    // On macOS the range must be a multiple of 4 bytes.
    encoder.fill(buffer: buffer, range: 0..<buffer.length.roundedDown(to: 4), value: 0xFF)
    encoder.endEncoding()
    commands.commit()
    commands.waitUntilCompleted()
    withExtendedLifetime(buffer) {}
  }
}
