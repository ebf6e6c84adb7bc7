import HeapCore

/// A device with made-up addresses and no memory, a queue that a script drives, and calls that
/// fail on demand. It notes each thing asked of it that a real device would punish.
///
/// Each subclass has the abilities and the page size of one real device.
public class VirtualDevice: Spilling, ForkSurviving, MisuseReporting {
  public enum Call: CaseIterable, Sendable {
    case makeHeap, commit, decommit, move, recycle, makeFence, makeBuffer
  }

  /// Change them only before an allocator has the device.
  public var traits: DeviceTraits
  public let queue: ScriptedQueue
  /// What it says that it can hold. Nil is its size.
  public var residentCapacity: Int?
  /// Nil when nothing can spill.
  public var spillRoom: Int? = unlimited
  /// Asked before each call that can fail.
  public var shouldFail: (Call) -> Bool = { _ in false }
  /// Of either backing. A real device is slow to answer.
  public private(set) var capacityQuestions = 0
  public private(set) var violations: [String] = []

  private var nextAddress: Address = 1 << 40
  private var heaps: Set<Address> = []
  private var heapBytes = 0

  /// With room for any trace.
  init(queue: ScriptedQueue = ScriptedQueue(), alignment: Int, pageSize: Int, costs: Costs) {
    self.queue = queue
    traits = DeviceTraits(
      name: "virtual", size: 4096.gibibytes, maxBufferLength: 1024.gibibytes, alignment: alignment,
      pageSize: pageSize, costs: costs)
  }

  deinit { queue.destroy() }

  public var heldBytes: Int { heapBytes }
  public var objectCount: Int { heaps.count }
  public var spillPlace: String? { nil }

  public func capacity(resident: Int) -> Int {
    capacityQuestions += 1
    return residentCapacity ?? traits.size
  }

  public func spillCapacity(spilled: Int) throws(DeviceError) -> Int {
    capacityQuestions += 1
    guard let spillRoom else { throw DeviceError("this device's memory cannot page") }
    return spillRoom
  }

  public func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap {
    try failIfAsked(.makeHeap)
    guard nextAddress < 1 << 62 else { throw DeviceError("no addresses are left") }
    expect(size > 0 && size % traits.pageSize == 0, "a heap of part of a page")
    let heap = DeviceHeap(base: nextAddress, size: size, backing: backing)
    nextAddress += Address(size)
    heaps.insert(heap.base)
    heapBytes += size
    return heap
  }

  public func releaseHeap(_ heap: DeviceHeap) {
    expect(heaps.remove(heap.base) != nil, "a heap released twice")
    heapBytes -= heap.size
    // Only the latest heap's addresses are used again, which keeps a long replay within range.
    if heap.base + Address(heap.size) == nextAddress { nextAddress = heap.base }
  }

  public func contents(of extent: Extent, address: Address) -> UnsafeMutableRawPointer? { nil }
  public func poison(_ extent: Extent, address: Address, stream: Stream) {}

  public func reserveSnapshot(of used: [Extent]) {}
  public func willFork(used: [Extent]) { queue.willFork() }
  public func didForkInParent() { queue.didFork(inChild: false) }
  public func didForkInChild() { queue.didFork(inChild: true) }

  /// The addresses that a block covers, which on a device with buffer objects it does not reveal.
  public func span(of address: Address, size: Int) -> Range<Address> {
    address..<address + Address(size)
  }

  /// Queues an operation that uses a block. A device like the host has no queue, and ignores it.
  public func submit(using address: Address, size: Int, on stream: Stream = 0) {
    guard self is any Queueing else { return }
    queue.submit(using: span(of: address, size: size), of: address, on: stream)
  }

  func failIfAsked(_ call: Call) throws(DeviceError) {
    if shouldFail(call) { throw DeviceError("\(call) was made to fail") }
  }

  func expect(_ holds: Bool, _ violation: String) {
    if !holds && !violations.contains(violation) { violations.append(violation) }
  }
}
