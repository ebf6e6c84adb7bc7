import HeapCore
import HostDevice

/// One NVIDIA GPU, through the driver's virtual memory calls. A heap is a range of addresses, and
/// its pages are the GPU's own or, when spilled, the host's.
public final class CUDADevice: PageAliasing, StreamOrdering, Straddling, SlowlyReleasing,
  PeerSharing,
  Accounting, Copying
{
  public let traits: DeviceTraits
  private let gpu: GPU
  private let host = SystemMemory()
  private let releases: Releases
  private let streams: Streams
  private let link: Link
  private var table: AliasTable<DriverMapper>
  private var latestCapacity = 0
  private var latestOutside = 0

  public init(ordinal: Int) throws(DeviceError) {
    gpu = try GPU(ordinal: ordinal)
    releases = Releases(on: gpu)
    streams = Streams(of: gpu)
    link = Link(of: gpu, streams: streams)
    table = AliasTable(DriverMapper(on: gpu, releases: releases))
    var traits = DeviceTraits(
      name: "cuda", size: gpu.size, maxBufferLength: max(gpu.size, host.size), alignment: 512,
      pageSize: gpu.pageSize, costs: .cuda)
    traits.paysForEachSpilledAccess = true
    traits.takesSystemRAM = gpu.sharesHostMemory
    self.traits = traits
  }

  public var reservation: Int { 2 * gpu.size }
  public var spillPlace: String? { "host memory" }

  public func capacity(resident: Int) -> Int {
    // The driver's figure would leave out what the kernel can reclaim.
    if gpu.sharesHostMemory { return min(gpu.size, resident + host.room) }
    // Pages on their way back count as neither ours nor free.
    guard releases.areFinished else { return latestCapacity }
    latestCapacity = resident + (gpu.freeBytes ?? gpu.size) - forTheDriver
    return latestCapacity
  }

  public static func reserve(of size: Int) -> Int {
    min(Tuning.reserve.bytes, size / Tuning.reserve.divisor)
  }
  private var forTheDriver: Int { Self.reserve(of: gpu.size) }

  public var bound: Bound {
    gpu.sharesHostMemory
      ? host.tightest.bound
      : Bound(name: "the GPU's memory", total: gpu.size, reserve: forTheDriver)
  }

  /// The driver does not tell this process's from others', nor from the host's where they share.
  public func outside(heaps: [Extent], resident: Int) -> Outside {
    if !gpu.sharesHostMemory, releases.areFinished, let free = gpu.freeBytes {
      latestOutside = max(0, gpu.size - free - resident)
    }
    return Outside(driver: latestOutside)
  }

  public func spillCapacity(spilled: Int) throws(DeviceError) -> Int {
    spilled + min(host.room, try gpu.roomForHostPages())
  }

  public func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap {
    var base: Address = 0
    let status = try gpu.withContext { gpu.driver.reserve(&base, size, gpu.pageSize, 0, 0) }
    try gpu.driver.check(status, "reserve \(size.asBytes) of addresses")
    return DeviceHeap(base: base, size: size, backing: backing)
  }

  public func releaseHeap(_ heap: DeviceHeap) {
    try? gpu.withContext {
      table.clear(heap)
      releases.make(.unreserve(heap))
    }
  }

  public func contents(of extent: Extent, address: Address) -> UnsafeMutableRawPointer? { nil }

  public func poison(_ extent: Extent, address: Address, stream: Stream) {
    gpu.fill(extent, with: 0xFF, on: stream)
  }

  public func commit(_ pages: Extent) throws(DeviceError) {
    try commit(pages, as: pages.heap.backing)
  }

  public func commit(_ pages: Extent, as backing: Backing) throws(DeviceError) {
    releases.finish()
    try gpu.withContext { () throws(DeviceError) in
      try table.create(pages) { () throws(DeviceError) in try gpu.makePage(backing) }
    }
  }

  public func decommit(_ pages: Extent) throws(DeviceError) {
    try gpu.withContext { table.release(pages) }
  }

  public func move(_ source: Extent, to target: Extent, busyOn: Stream?) -> Int {
    releases.finish()
    do {
      try gpu.withContext { () throws(DeviceError) in
        try table.move(source, to: target, after: busyOn == nil ? nil : try Departure(streams))
      }
      return source.length
    } catch {
      return 0
    }
  }

  public func postponingReleases(_ purge: () -> Void) {
    releases.isPostponing = true
    purge()
    releases.isPostponing = false
  }

  public func finishReleases() { releases.finish() }

  public func page(aliasedAt address: Address) -> Address? { table.page(aliasedAt: address) }
  public func isAliasInUse(at address: Address) -> Bool { table.isAliasInUse(at: address) }

  public func allowAccess(from ordinal: Int) throws(DeviceError) {
    let peer = try gpu.driver.findDevice(ordinal)
    // An alias needs it too, as it becomes the page's address again without a call.
    let addresses = table.mappedAddresses
    try gpu.withContext { () throws(DeviceError) in try table.mapper.admit(peer, to: addresses) }
    streams.add(peer: try gpu.peerContext(ordinal))
  }

  public func makeFence(on stream: Stream) throws(DeviceError) -> Fence {
    stream == .every ? try streams.makeFence() : try gpu.makeEvent(on: stream)
  }

  public func makeEpochFence(on stream: Stream) throws(DeviceError) -> Fence {
    try streams.makeFence()
  }

  public func hasPassed(_ fence: Fence) -> Bool { streams.hasPassed(fence) }
  public func releaseFence(_ fence: Fence) { streams.release(fence) }

  public func declare(_ stream: Stream) { streams.declare(stream) }
  public func isDeclared(_ stream: Stream) -> Bool { streams.isDeclared(stream) }
  public func isCapturing(_ stream: Stream) -> Bool { gpu.isCapturing(stream) }
  public func beginSearch() { table.mapper.searches &+= 1 }
  public func synchronize() { streams.synchronize() }

  public func synchronize(withinNanoseconds patience: Int) -> Bool {
    streams.synchronize(withinNanoseconds: patience)
  }

  /// An older driver could publish a block only by making the program wait.
  public var canCopy: Bool { gpu.driver.orderContext != nil && !gpu.sharesHostMemory }
  public var idleNanoseconds: Int { link.idleNanoseconds }

  public func startCopy(from source: Extent, to target: Extent, after stream: Stream)
    throws(DeviceError) -> (fence: Fence, stream: Stream)
  {
    try link.startCopy(from: source, to: target, after: stream)
  }

  public func follow(_ fence: Fence, on stream: Stream) throws(DeviceError) {
    try link.follow(fence, on: stream)
  }

  public func publish(_ fence: Fence, from stream: Stream) {
    streams.order(after: fence, from: stream)
  }
}
