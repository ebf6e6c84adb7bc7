import CSystem
import HeapCore

/// Resident heaps: reserved address space, in which pages are committed, moved and dropped.
struct AnonymousMemory {
  let system: System
  let pageSize: Int
  /// Committed pages that take RAM by the small page.
  private(set) var small: Set<Address> = []
  /// The sum of `untouched`.
  private var knownUntouched = 0
  /// For each committed page not yet seen wholly in RAM, how much of it was missing.
  private var untouched: [Address: Int] = [:]
  private var nextMeasurement = 0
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
    for page in untouched.keys where heap.holds(page) { setUntouched(0, in: page) }
    small = small.filter { !heap.holds($0) }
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
    for page in starts(of: pages) { setUntouched(pageSize, in: page) }
  }

  mutating func decommit(_ pages: Extent) throws(DeviceError) {
    // Only an inaccessible mapping gives room back under RLIMIT_DATA, but it splits its neighbours.
    if !maySplitMappings() || (try? system.reserve(pages.length, at: pages.start)) == nil {
      try system.discard(pages.start, pages.length)
    }
    for page in starts(of: pages) { setUntouched(0, in: page) }
    small.subtract(starts(of: pages))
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
        untouched[to] = untouched.removeValue(forKey: from)
        if small.remove(from) != nil { small.insert(to) }
        moved += pageSize
      }
      if moved > 0 { _ = try? system.reserve(moved, at: source.start) }
    #endif
    return moved
  }

  /// The committed bytes that are not in RAM.
  private mutating func untouchedBytes() -> Int {
    let start = monotonicNanoseconds()
    for page in untouched.keys {
      setUntouched(pageSize - system.residentBytes(page, pageSize), in: page)
    }
    let end = monotonicNanoseconds()
    nextMeasurement = end + (end - start) * Tuning.restPerMeasurement - 100_000_000
    return knownUntouched
  }

  /// The same, but where there are so many that asking is slow, it may overlook the latest touches.
  mutating func recentUntouchedBytes() -> Int {
    monotonicNanoseconds() < nextMeasurement ? knownUntouched : untouchedBytes()
  }

  #if os(Linux)
    mutating func setSmall(_ isSmall: Bool, _ pages: Extent) {
      guard starts(of: pages).contains(where: { small.contains($0) != isSmall }),
        !isSmall || maySplitMappings(),
        system.advise(isSmall ? MADV_NOHUGEPAGE : MADV_HUGEPAGE, pages.start, pages.length)
      else { return }
      if isSmall { small.formUnion(starts(of: pages)) } else { small.subtract(starts(of: pages)) }
    }

    mutating func renew(_ pages: Extent) {
      if !maySplitMappings() || (try? system.replace(pages.start, pages.length)) == nil {
        try? system.discard(pages.start, pages.length)
      }
      system.preferHugePages(pages.start, pages.length)
      for page in starts(of: pages) { setUntouched(pageSize, in: page) }
      small.subtract(starts(of: pages))
    }

    /// The bytes lie in one page.
    mutating func discard(_ bytes: Extent) {
      // This splits a huge page now. Otherwise none of it is free until the system runs short.
      _ = system.advise(MADV_FREE, bytes.start, System.smallPageSize)
      try? system.discard(bytes.start, bytes.length)
      let page = Address(Int(bytes.start).roundedDown(to: pageSize))
      setUntouched(min(untouched[page, default: 0] + bytes.length, pageSize), in: page)
    }
  #endif

  private mutating func setUntouched(_ bytes: Int, in page: Address) {
    knownUntouched += bytes - (untouched[page] ?? 0)
    untouched[page] = bytes > 0 ? bytes : nil
  }

  private func starts(of pages: Extent) -> StrideTo<Address> {
    stride(from: pages.start, to: pages.start + Address(pages.length), by: pageSize)
  }

  /// Keeps the process well under `vm.max_map_count`, counting now and then.
  private mutating func maySplitMappings() -> Bool {
    splitsSinceCount += 1
    if splitsSinceCount >= Tuning.splitsPerCount {
      splitsSinceCount = 0
      var mappings = 0
      _ = system.scan("/proc/self/maps") { mappings += $0.count { $0 == UInt8(ascii: "\n") } }
      let maximum = system.text(of: "/proc/sys/vm/max_map_count")?.number(after: "") ?? 65530
      hasMappingsToSpare = mappings < maximum / Tuning.mappingsDivisor
    }
    return hasMappingsToSpare
  }
}
