import HeapCore
import Metal

extension DeviceTraits {
  init(of gpu: any MTLDevice, options: MTLResourceOptions) {
    let alignment = gpu.placementAlignment(options: options)
    self.init(
      name: "metal", size: Int(gpu.recommendedMaxWorkingSetSize),
      maxBufferLength: gpu.maxBufferLength, alignment: alignment ?? 256,
      pageSize: max(16.kibibytes, alignment ?? 0), costs: .metal)
    oneBlockPerHeap = alignment == nil
    takesSystemRAM = true
    defaultCap = Self.metalCap
  }
}

extension MTLDevice {
  func makePlacementHeap(size: Int, options: MTLResourceOptions) -> (any MTLHeap)? {
    let descriptor = MTLHeapDescriptor()
    descriptor.type = .placement
    descriptor.size = size
    // This sets the storage, cache and hazard-tracking modes together.
    descriptor.resourceOptions = options
    return makeHeap(descriptor: descriptor)
  }

  /// An alignment at which buffers of any size can lie end to end in a heap. Nil if there is none.
  fileprivate func placementAlignment(options: MTLResourceOptions) -> Int? {
    // Shared heaps need Apple silicon, and a virtual machine's GPU mishandles heaps.
    guard supportsFamily(.apple7), !name.hasPrefix("Apple Paravirtual") else { return nil }
    let lengths = (8..<48).map { 1 << $0 }.filter { $0 <= maxBufferLength }
    let needs = lengths.map { heapBufferSizeAndAlign(length: $0, options: options) }
    let alignment = needs.reduce(256) { max($0, $1.align) }
    let isTight = zip(lengths, needs).allSatisfy { $1.size <= $0.roundedUp(to: alignment) }
    return isTight && canPlaceBuffer(length: alignment, options: options) ? alignment : nil
  }

  private func canPlaceBuffer(length: Int, options: MTLResourceOptions) -> Bool {
    let heap = makePlacementHeap(size: max(16.kibibytes, length), options: options)
    defer { withExtendedLifetime(heap) {} }
    return autoreleasepool { heap?.makeBuffer(length: length, options: options, offset: 0) != nil }
  }
}
