import HeapCore

/// The process's own memory, with files on disk past the limit.
public final class HostDevice: FileSpilling, ForkSurviving, Accounting {
  public private(set) var bound: Bound
  let system: System
  let memory: SystemMemory
  private let limits: ProcessLimits
  private let pageSize = 2.mebibytes
  var anonymous: AnonymousMemory
  private(set) var spill: SpillFiles
  private var children: Children
  #if os(Linux)
    let hints: HintLines
    var adoptions: Adoptions
  #endif
  /// The addresses of resident heaps.
  private var reserved = 0
  private var lastCapacity: (bytes: Int, validUntil: Int, limits: (Int, Int))?

  public var traits: DeviceTraits {
    var traits = DeviceTraits(
      name: "host", size: memory.size, maxBufferLength: 1 << 46, alignment: 64, pageSize: pageSize,
      costs: .host)
    traits.takesSystemRAM = true
    return traits
  }

  /// Under `ulimit -v` addresses are scarce, so they are taken in steps.
  public var reservation: Int {
    limits.addressRoom.map { max($0.bytes / 8, pageSize) } ?? memory.size * 2
  }

  public var spillPlace: String? { "the disk under \(spill.folder.path)" }

  var spillFolder: SpillFolder { spill.folder }

  public convenience init() { self.init(system: System()) }

  init(system: System, root: String = "") {
    self.system = system
    memory = SystemMemory(system: system, root: root)
    bound = memory.tightest.bound
    limits = ProcessLimits(system: system, root: root)
    anonymous = AnonymousMemory(system: system, pageSize: pageSize)
    spill = SpillFiles(system: system, pageSize: pageSize)
    children = Children(system: system)
    #if os(Linux)
      hints = HintLines { System().hint($0, $1) }
      adoptions = Adoptions(system: system)
    #endif
  }

  deinit {
    children.forgetAll()
    #if os(Linux)
      hints.stop()
      adoptions.closeAll()
    #endif
  }

  /// Our own growth does not change the answer, so it serves for 50 times what it cost.
  public func capacity(resident: Int) -> Int {
    let start = monotonicNanoseconds()
    let current = limits.current
    if let last = lastCapacity, start < last.validUntil, last.limits == current {
      return last.bytes
    }
    // In this order, pages that another thread touches meanwhile make it low rather than high.
    let touched = resident - anonymous.recentUntouchedBytes()
    var bytes = Int.max
    for case (let ours, let room?) in [
      (touched, memory.tightest), (resident, limits.dataRoom), (reserved, limits.addressRoom),
    ] where ours + room.bytes < bytes {
      (bytes, bound) = (ours + room.bytes, room.bound)
    }
    let end = monotonicNanoseconds()
    lastCapacity = (bytes, end + min((end - start) * 50, 90_000_000), current)
    return bytes
  }

  public func outside(heaps: [Extent], resident: Int) -> Outside {
    system.residentMemory(outside: heaps)
  }

  public func spillCapacity(spilled: Int) throws(DeviceError) -> Int {
    try spilled + spill.room()
  }

  public func setSpillFolder(_ path: String?) throws(DeviceError) {
    let folder = SpillFolder(path, system: system)
    if path != nil { try folder.check() }
    spill.folder = folder
  }

  public func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap {
    if let room = limits.addressRoom?.bytes, size > room {
      throw DeviceError("RLIMIT_AS leaves addresses for \(max(0, room).asBytes), paged or not")
    }
    let heap = DeviceHeap(base: try anonymous.reserve(size), size: size, backing: backing)
    guard backing == .spill else {
      reserved += size
      return heap
    }
    do {
      try spill.map(heap)
    } catch {
      system.unmap(heap.base, size)
      throw error
    }
    return heap
  }

  public func releaseHeap(_ heap: DeviceHeap) {
    guard heap.backing == .resident else { return spill.release(heap) }
    anonymous.release(heap)
    reserved -= heap.size
  }

  public func commit(_ pages: Extent) throws(DeviceError) {
    if pages.heap.backing == .spill { try spill.commit(pages) } else { try anonymous.commit(pages) }
  }

  public func decommit(_ pages: Extent) throws(DeviceError) {
    guard pages.heap.backing == .resident else { return try spill.decommit(pages) }
    try anonymous.decommit(pages)
  }

  public func move(_ source: Extent, to target: Extent, busyOn: Stream?) -> Int {
    source.heap.backing == .resident ? anonymous.move(source, to: target) : 0
  }

  public func recycle(_ pages: Extent) throws(DeviceError) { try spill.recycle(pages) }

  public func contents(of extent: Extent, address: Address) -> UnsafeMutableRawPointer? {
    UnsafeMutableRawPointer(bitPattern: address)
  }

  public func poison(_ extent: Extent, address: Address, stream: Stream) {
    contents(of: extent, address: address)?
      .initializeMemory(as: UInt8.self, repeating: 0xFF, count: extent.length)
  }

  public func willFork(generation: Int, live: some Sequence<Extent>) -> Bool {
    var isApart = spill.prepareCopy(live: live)
    #if os(Linux)
      isApart = adoptions.giveBack(atMost: SpillFiles.mostToCopy) && isApart
    #endif
    if isApart { return false }
    children.willFork(generation: generation)
    return true
  }

  public func didForkInParent() {
    spill.childsCopy.take()?.fillInParent()
    children.didForkInParent()
  }

  public func didForkInChild(live: some Sequence<Extent>) {
    children.forgetAll()
    spill.isolate(live: live)
    #if os(Linux)
      adoptions.isolate()
    #endif
    lastCapacity = nil
  }

  public func hasEnded(fork generation: Int) -> Bool { children.hasEnded(fork: generation) }
}

// Declared here because the linker drops a file of a static library that nothing refers to.
#if os(Linux)
  extension HostDevice: DemandPaging, Hinting, Adopting {}
#endif
