import HeapCore

/// Spill heaps: shared mappings of nameless files, which the kernel writes out and drops as it
/// does any file's pages. So they need no swap.
///
/// Where the program has closed a file's descriptor, the work is done through its mapping.
struct SpillFiles {
  var folder: SpillFolder
  private let system: System
  private let pageSize: Int
  /// By the base of each heap. In a forked child, a resident heap can come to have one too.
  private(set) var files: [Address: (heap: DeviceHeap, spillFile: SpillFile)] = [:]
  /// Decommitted pages that still have their blocks. A hole would change the file's date, and so
  /// keep the next child from sharing a snapshot.
  private var postponedHoles: [Extent] = []

  init(system: System, pageSize: Int) {
    self.system = system
    self.pageSize = pageSize
    folder = SpillFolder(nil, system: system)
  }

  /// The bytes that can still be reserved. An open file goes on growing without its folder.
  func room() throws(DeviceError) -> Int {
    do {
      return try folder.room()
    } catch {
      let own = files.values.filter { $0.spillFile.isShared }
      guard let file = own.first?.spillFile.file.descriptor else { throw error }
      return SpillFolder.usable(of: try system.diskRoom(under: file))
    }
  }

  /// Maps a new, sparse file over reserved addresses.
  mutating func map(_ heap: DeviceHeap) throws(DeviceError) {
    let spillFile = try SpillFile(in: folder, system: system)
    try folder.naming { [system] () throws(DeviceError) in
      let file = try spillFile.file.requireDescriptor()
      try system.resize(file: file, to: heap.size)
      try system.map(file: file, heap.size, at: heap.base, .readWrite)
    }
    // Where the file system has large folios, this makes one fault and one read of each page.
    system.preferHugePages(heap.base, heap.size)
    files[heap.base] = (heap, spillFile)
  }

  /// The caller unmaps it.
  mutating func forget(_ heap: DeviceHeap) {
    files[heap.base] = nil
    postponedHoles.removeAll { $0.heap.base == heap.base }
  }

  mutating func commit(_ pages: Extent) throws(DeviceError) {
    _ = punchPostponedHoles { $0.heap.base == pages.heap.base }
    let file = try file(under: pages).descriptor
    do {
      try folder.naming { () throws(DeviceError) in
        guard let file else { return try system.reserveDisk(behind: pages.start, pages.length) }
        try system.reserveDisk(file: file, offset: pages.offset, length: pages.length)
      }
    } catch {
      // A full disk keeps whatever part it could give.
      _ = try? punchHole(pages)
      throw error
    }
  }

  /// Drops the pages unwritten, and frees their disk blocks, where the file system has holes.
  mutating func decommit(_ pages: Extent) throws(DeviceError) {
    if isWorthLeaving(pages.heap) { postponedHoles.append(pages) } else { _ = try punchHole(pages) }
  }

  /// Unless it is `thorough`, only in files that are no longer as a snapshot is. True if any were.
  mutating func punchPostponedHoles(thorough: Bool) -> Bool {
    punchPostponedHoles { [self] in thorough || !isWorthLeaving($0.heap) }
  }

  /// Writing to a page that the kernel has evicted would first read its dead contents back.
  mutating func recycle(_ pages: Extent) throws(DeviceError) {
    let isEvicted = stride(from: 0, to: pages.length, by: pageSize).contains {
      system.residentBytes(pages.start + Address($0), 1) == 0
    }
    guard isEvicted, (try? punchHole(pages)) == true else { return }
    try commit(pages)
  }

  /// A table of small pages outlives them, and each write through one then makes the file system go
  /// over the whole huge page. Unmapping frees it. Only a shared mapping keeps its contents.
  func mapAfresh(_ pages: Extent) {
    guard (try? file(under: pages)) != nil else { return }
    try? system.discard(pages.start, min(pages.length, pages.heap.size - pages.offset))
  }

  // MARK: Forks

  /// `used` are whole pages, in order within each heap.
  func mapped(_ used: [Extent]) -> [MappedFile] {
    Dictionary(grouping: used) { $0.heap.base }.compactMap { base, extents in
      guard let (_, spillFile) = files[base], let first = extents.first, let last = extents.last
      else { return nil }
      let span = MappedFile.Span(
        bytes: first.start..<last.addresses.upperBound, offset: first.offset,
        runs: extents.map { $0.addresses })
      return MappedFile(spillFile: spillFile, spans: [span], isAdopted: false)
    }
  }

  /// Some of a resident heap's pages may now be those of a file from a fork.
  mutating func noteInherited(_ file: KeptFile, under heap: DeviceHeap) {
    if files[heap.base] == nil { files[heap.base] = (heap, SpillFile(inheriting: file)) }
  }

  /// In a forked child, before the `copied` spans become its own: unmaps the rest of the parent's
  /// files, which would otherwise stay on disk after the parent is done with them.
  mutating func leaveParent(keeping copied: [MappedFile]) {
    postponedHoles = []
    for (base, (heap, spillFile)) in files where spillFile.isShared {
      let kept = copied.first { $0.spillFile === spillFile }?.spans.first?.bytes ?? base..<base
      for rest in [base..<kept.lowerBound, kept.upperBound..<base + Address(heap.size)] {
        if !rest.isEmpty { _ = try? system.reserve(rest.count, at: rest.lowerBound) }
      }
      if kept.isEmpty { files[base] = nil }
    }
  }

  private func isWorthLeaving(_ heap: DeviceHeap) -> Bool {
    guard let (_, spillFile) = files[heap.base] else { return false }
    return spillFile.snapshot?.isFilled == true && spillFile.isUnchanged
  }

  private mutating func punchPostponedHoles(where isDue: (Extent) -> Bool) -> Bool {
    let first = postponedHoles.partition(by: isDue)
    defer { postponedHoles.removeSubrange(first...) }
    for pages in postponedHoles[first...] { _ = try? punchHole(pages) }
    return first < postponedHoles.count
  }

  private func punchHole(_ pages: Extent) throws(DeviceError) -> Bool {
    guard let file = try file(under: pages).descriptor else {
      return try system.punchHole(behind: pages.start, pages.length)
    }
    return try system.punchHole(file: file, offset: pages.offset, length: pages.length)
  }

  private func file(under pages: Extent) throws(DeviceError) -> KeptFile {
    guard let (_, spillFile) = files[pages.heap.base], spillFile.isShared else {
      throw DeviceError("the spill file belongs to the parent process")
    }
    return spillFile.file
  }
}

extension Extent {
  var addresses: Range<Address> { start..<start + Address(length) }
}
