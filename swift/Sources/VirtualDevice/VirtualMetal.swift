import HeapCore

public final class VirtualMetal: VirtualDevice, BufferMaking {
  private var buffers: [Address: Extent] = [:]
  /// The bytes of each heap that its buffers cover, in order.
  private var placed: [Address: [Range<Int>]] = [:]
  private var latestBuffer: Address = 16

  public init() {
    super.init(alignment: 256, pageSize: 16.kibibytes, costs: .metal)
    traits.defaultCap = DeviceTraits.metalCap
  }

  public override var objectCount: Int { super.objectCount + buffers.count }

  public override func releaseHeap(_ heap: DeviceHeap) {
    expect(placed.removeValue(forKey: heap.base)?.first == nil, "a heap released under a buffer")
    super.releaseHeap(heap)
  }

  public override func span(of address: Address, size: Int) -> Range<Address> {
    super.span(of: buffers[address]?.start ?? address, size: size)
  }

  public func makeBuffer(_ extent: Extent) throws(DeviceError) -> Address {
    try failIfAsked(.makeBuffer)
    let bytes = extent.offset..<extent.offset + extent.length
    expect(extent.length <= traits.maxBufferLength, "an oversized buffer")
    expect(extent.offset % traits.alignment == 0, "a misaligned buffer")
    expect(bytes.upperBound <= extent.heap.size, "a buffer outside its heap")
    let (index, isOverlap) = place(of: extent)
    expect(!isOverlap, "a buffer placed over another")
    placed[extent.heap.base, default: []].insert(bytes, at: index)
    latestBuffer += 16
    buffers[latestBuffer] = extent
    return latestBuffer
  }

  public func releaseBuffer(_ buffer: Address) {
    expect(!isBusy(buffer), "a buffer released in use")
    guard let extent = buffers.removeValue(forKey: buffer) else {
      return expect(false, "a buffer released twice")
    }
    let (index, isThere) = place(of: extent)
    if isThere { placed[extent.heap.base]?.remove(at: index) }
  }

  public func isBusy(_ buffer: Address) -> Bool { queue.uses(buffer) }

  public func isLeaked(_ buffer: Address) -> Bool { false }

  public func awaitReleases() -> Bool { false }

  public func synchronize() { queue.waitForAll() }

  /// The first buffer of the heap that ends past the extent's start, and whether they overlap.
  private func place(of extent: Extent) -> (index: Int, isOverlap: Bool) {
    let ranges = placed[extent.heap.base] ?? []
    var (low, high) = (0, ranges.count)
    while low < high {
      let middle = (low + high) / 2
      if ranges[middle].upperBound <= extent.offset { low = middle + 1 } else { high = middle }
    }
    return (low, low < ranges.count && ranges[low].lowerBound < extent.offset + extent.length)
  }
}
