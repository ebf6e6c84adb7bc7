import CSystem
import HeapCore
import HostDevice
import Metal

/// Memory from a Metal GPU. A heap is an `MTLHeap`, and a block's address is an `MTLBuffer`.
///
/// Every call into Metal has its own autorelease pool, since the caller's thread may have none,
/// and a buffer left in a pool would look busy.
public final class MetalDevice: BufferMaking, Spilling, PressureReporting, Accounting {
  private static let firstProcess = getpid()

  public let traits: DeviceTraits
  let gpu: any MTLDevice
  let isPrivate: Bool
  let busyBuffers = BusyBuffers()
  var poisonQueue: (any MTLCommandQueue)?
  private let options: MTLResourceOptions
  private let pressure = MemoryPressure()
  private let ramBudget: Int
  private var ownBytes = 0
  private var isBoundByRAM = false
  private var heaps: [Address: HeapReference] = [:]
  private(set) var buffers: [Address: BufferReference] = [:]

  /// torch uses the first GPU of the same list.
  public convenience init(ordinal: Int, privateStorage: Bool) throws(DeviceError) {
    guard Self.firstProcess == getpid() else {
      throw DeviceError("Metal cannot be used in a forked child: use the spawn method")
    }
    let gpus = autoreleasepool { MTLCopyAllDevices() }
    guard gpus.indices.contains(ordinal) else {
      throw DeviceError("Metal lists \(gpus.count) GPUs, so there is no number \(ordinal)")
    }
    self.init(gpu: gpus[ordinal], privateStorage: privateStorage, ramBudget: SystemMemory().budget)
  }

  public init(gpu: any MTLDevice, privateStorage: Bool, ramBudget: Int) {
    // torch's kernels rely on Metal to order their reads and writes.
    let options: MTLResourceOptions = [
      privateStorage ? .storageModePrivate : .storageModeShared, .hazardTrackingModeTracked,
    ]
    self.gpu = gpu
    self.options = options
    isPrivate = privateStorage
    self.ramBudget = ramBudget
    traits = autoreleasepool { DeviceTraits(of: gpu, options: options) }
  }

  // MARK: Limits

  /// The working set less Metal memory that is not ours, within the RAM that other heaps leave.
  public func capacity(resident: Int) -> Int {
    let (working, ram) = (traits.size - otherBytes, ramBudget - (SharedRAM.resident - resident))
    isBoundByRAM = ram < working
    return min(working, ram)
  }

  public var bound: Bound {
    isBoundByRAM
      ? Bound(name: "the RAM that this process may use", total: ramBudget)
      : Bound(name: "Metal's recommended working set", total: traits.size)
  }

  public func outside(heaps: [Extent], resident: Int) -> Outside { Outside(driver: otherBytes) }

  private var otherBytes: Int { max(0, autoreleasepool { gpu.currentAllocatedSize } - ownBytes) }

  public var spillPlace: String? { isPrivate ? nil : "macOS's swap" }

  /// macOS pages shared buffers to swap files, which grow on the startup disk.
  public func spillCapacity(spilled: Int) throws(DeviceError) -> Int {
    guard !isPrivate else { throw DeviceError("Metal's private storage cannot page") }
    var (room, isInRAM) = (Int64(0), false)
    let onDisk = sys_disk_room("/", &room, &isInRAM) == 0 ? spilled + Int(room) : unlimited
    return min(onDisk, max(0, ramBudget - traits.size) + Tuning.mostSwap)
  }

  public func takePressureEvent() -> Bool { pressure.takeEvent() }

  // MARK: Heaps

  public func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap {
    // Rounding to pages may pass the maximum, which holds for heaps too.
    let length = min(size, traits.maxBufferLength)
    if traits.oneBlockPerHeap { try checkBufferCount() }
    let base = autoreleasepool { () -> Address? in
      if traits.oneBlockPerHeap {
        return gpu.makeBuffer(length: length, options: options).map { own($0) }
      }
      return gpu.makePlacementHeap(size: length, options: options).map { own($0) }
    }
    guard let base else { throw DeviceError("Metal refused \(size.asBytes) more") }
    ownBytes += size
    return DeviceHeap(base: base, size: size, backing: backing)
  }

  public func releaseHeap(_ heap: DeviceHeap) {
    ownBytes -= heap.size
    buffers[heap.base] = nil
    // Otherwise its pages linger in the process's footprint.
    autoreleasepool { _ = heaps.removeValue(forKey: heap.base)?.heap.setPurgeableState(.empty) }
    Objects.release(heap.base)
  }

  // MARK: Buffers

  public func makeBuffer(_ extent: Extent) throws(DeviceError) -> Address {
    if traits.oneBlockPerHeap { return extent.heap.base }
    try checkBufferCount()
    let buffer = autoreleasepool {
      heaps[extent.heap.base]?.heap
        .makeBuffer(length: extent.length, options: options, offset: extent.offset)
        .map { own($0) }
    }
    guard let buffer else {
      throw DeviceError("Metal refused to place a buffer of \(extent.length.asBytes)")
    }
    return buffer
  }

  public func releaseBuffer(_ buffer: Address) {
    busyBuffers.forget(buffer)
    guard !traits.oneBlockPerHeap else { return }
    buffers[buffer] = nil
    Objects.release(buffer)
  }

  public func contents(of extent: Extent, address: Address) -> UnsafeMutableRawPointer? {
    isPrivate ? nil : autoreleasepool { buffers[address]?.buffer.contents() }
  }

  public func isBusy(_ buffer: Address) -> Bool { busyBuffers.check(buffer) }

  public func isLeaked(_ buffer: Address) -> Bool { busyBuffers.isLeaked(buffer) }

  public func awaitReleases() -> Bool { busyBuffers.awaitReleases() }

  /// A kernel that is given a buffer's bare address does not retain it. Only its caller can say
  /// whether the work that was queued when the buffer was freed has ended.
  public func setUseCallback(_ isQueued: ((Address) -> Bool)?) {
    busyBuffers.setUseCallback(isQueued)
  }

  public func synchronize() { busyBuffers.wait() }

  private func own(_ heap: any MTLHeap) -> Address {
    let address = Objects.own(heap)
    heaps[address] = HeapReference(heap: heap)
    return address
  }

  private func own(_ buffer: any MTLBuffer) -> Address {
    let address = Objects.own(buffer)
    buffers[address] = BufferReference(buffer: buffer)
    return address
  }

  private func checkBufferCount() throws(DeviceError) {
    guard buffers.count < Tuning.mostBuffers else {
      throw DeviceError("\(buffers.count) buffers exist, which is as many as Metal allows")
    }
  }
}
