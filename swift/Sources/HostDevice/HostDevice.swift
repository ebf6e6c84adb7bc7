import HeapCore

/// The process's own memory, with files on disk past the limit.
public final class HostDevice: FileSpilling, ForkSurviving, Accounting, Reserving {
  public private(set) var bound: Bound
  public private(set) var ceilings = Ceilings()
  let system: System
  let memory: SystemMemory
  let limits: ProcessLimits
  let pageSize = 2.mebibytes
  var anonymous: AnonymousMemory
  var spill: SpillFiles
  /// Only during a fork: the spill files if there are any, or why the child cannot have them.
  var fork: Result<FrozenFiles?, DeviceError>?
  #if os(Linux)
    let hints: HintLines
    var adoptions: Adoptions
    /// The pager's lock guards it, and not the allocator's.
    var knownMappings: KnownMappings
    var relatives: Relatives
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
    limits.addressRoom.map { max($0.bytes / Tuning.reservationDivisor, pageSize) } ?? memory.size
      * 2
  }

  public var spillPlace: String? { "the disk under \(spill.folder.path)" }

  public convenience init() { self.init(system: System()) }

  init(system: System, root: String = "") {
    self.system = system
    memory = SystemMemory(system: system, root: root)
    bound = memory.tightest.bound
    limits = ProcessLimits(system: system, root: root)
    anonymous = AnonymousMemory(system: system, pageSize: pageSize)
    spill = SpillFiles(system: system, pageSize: pageSize)
    #if os(Linux)
      hints = HintLines { System().hint($0, $1) }
      adoptions = Adoptions(system: system, pageSize: pageSize)
      knownMappings = KnownMappings(system: system)
      relatives = Relatives(system: system, pageSize: pageSize)
    #endif
  }

  deinit {
    #if os(Linux)
      hints.stop()
    #endif
  }

  /// Our own growth does not change the answer, so it serves for 50 times what it cost.
  public func capacity(resident: Int) -> Int {
    let start = monotonicNanoseconds()
    let current = limits.current
    if let last = lastCapacity, start < last.validUntil, last.limits == current {
      return last.bytes
    }
    var bytes = Int.max
    ceilings = Ceilings()
    for (ours, room, countsMappings) in bounds(resident: resident) {
      if ours + room.bytes < bytes { (bytes, bound) = (ours + room.bytes, room.bound) }
      let ceiling = ours + room.bytes + room.bound.reserve
      if countsMappings {
        ceilings.mapped = min(ceilings.mapped, ceiling)
      } else {
        ceilings.touched = ceiling
      }
      if room.bound.countsSpill { ceilings.countsAddresses = true }
    }
    let end = monotonicNanoseconds()
    lastCapacity = (
      bytes, end + min((end - start) * Tuning.restPerMeasurement, Tuning.longestCapacityAge),
      current
    )
    return bytes
  }

  public func capacityIntoReserve(resident: Int) -> Int {
    bounds(resident: resident).reduce(unlimited) {
      min($0, $1.ours + $1.room.bytesIntoReserve + ($1.countsMappings ? 0 : memory.swapRoom))
    }
  }

  public func forgetCapacity() { lastCapacity = nil }

  /// Each bound, with what it counts of our own memory.
  private func bounds(resident: Int) -> [(ours: Int, room: Room, countsMappings: Bool)] {
    // In this order, pages that another thread touches meanwhile make it low rather than high.
    let touched = resident - anonymous.recentUntouchedBytes()
    var bounds = [(touched, memory.tightest, false)]
    if let room = limits.dataRoom { bounds.append((resident, room, true)) }
    if let room = limits.addressRoom { bounds.append((reserved, room, true)) }
    return bounds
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
    let room = limits.addressRoom.map { backing == .spill ? $0.bytes : $0.bytesIntoReserve }
    if let room, size > room {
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
    spill.forget(heap)
    guard heap.backing == .resident else { return system.unmap(heap.base, heap.size) }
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
}

// Declared here because the linker drops a file of a static library that nothing refers to.
#if os(Linux)
  extension HostDevice: DemandPaging, CopyingOnWrite, Hinting, Adopting, DiskMetering {}
#endif
