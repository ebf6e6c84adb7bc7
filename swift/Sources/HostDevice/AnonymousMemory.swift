import HeapCore

/// Resident heaps: reserved address space, in which pages are committed, moved and dropped.
struct AnonymousMemory {
  let system: System
  let pageSize: Int
  /// Committed pages not yet seen in RAM. The kernel's figures leave them out.
  private var untouched: Set<Address> = []
  private var splitsSinceCount = 0
  private var hasMappingsToSpare = true

  init(system: System, pageSize: Int) {
    self.system = system
    self.pageSize = pageSize
  }

  /// Aligned to the page size, which huge pages need.
  func reserve(_ size: Int) throws(DeviceError) -> Address {
    let start = try system.reserve(size + pageSize)
    let lead = Int(start).roundedUp(to: pageSize) - Int(start)
    system.unmap(start, lead)
    system.unmap(start + Address(lead + size), pageSize - lead)
    return start + Address(lead)
  }

  mutating func release(_ heap: DeviceHeap) {
    system.unmap(heap.base, heap.size)
    untouched = untouched.filter { !heap.holds($0) }
  }

  mutating func commit(_ pages: Extent) throws(DeviceError) {
    do {
      try system.protect(pages.start, pages.length, .readWrite)
    } catch {
      // It may have failed partway, and writable pages count against RLIMIT_DATA.
      _ = try? system.reserve(pages.length, at: pages.start)
      throw error
    }
    system.preferHugePages(pages.start, pages.length)
    untouched.formUnion(starts(of: pages))
  }

  mutating func decommit(_ pages: Extent) throws(DeviceError) {
    // Only an inaccessible mapping gives room back under RLIMIT_DATA, but it splits its neighbours.
    if !maySplitMappings() || (try? system.reserve(pages.length, at: pages.start)) == nil {
      try system.discard(pages.start, pages.length)
    }
    untouched.subtract(starts(of: pages))
  }

  /// Saves the kernel from zeroing a new page. Page by page, as one call cannot span mappings.
  mutating func move(_ source: Extent, to target: Extent) -> Int {
    var moved = 0
    #if os(Linux)
      while moved < source.length, maySplitMappings() {
        let (from, to) = (source.start + Address(moved), target.start + Address(moved))
        guard (try? system.move(from, to: to, pageSize)) != nil else {
          // A failed move may have unmapped its target.
          _ = try? system.reserve(pageSize, at: to)
          break
        }
        if untouched.remove(from) != nil { untouched.insert(to) }
        moved += pageSize
      }
      if moved > 0 { _ = try? system.reserve(moved, at: source.start) }
    #endif
    return moved
  }

  mutating func untouchedBytes() -> Int {
    untouched = untouched.filter { [system] in !system.isResident($0) }
    return untouched.count * pageSize
  }

  private func starts(of pages: Extent) -> StrideTo<Address> {
    stride(from: pages.start, to: pages.start + Address(pages.length), by: pageSize)
  }

  /// Keeps the process under a third of `vm.max_map_count`, counting now and then.
  private mutating func maySplitMappings() -> Bool {
    splitsSinceCount += 1
    if splitsSinceCount >= 4096 {
      splitsSinceCount = 0
      var mappings = 0
      _ = system.scan("/proc/self/maps") { mappings += $0.count { $0 == UInt8(ascii: "\n") } }
      let maximum = system.text(of: "/proc/sys/vm/max_map_count")?.number(after: "") ?? 65530
      hasMappingsToSpare = mappings < maximum / 3
    }
    return hasMappingsToSpare
  }
}
