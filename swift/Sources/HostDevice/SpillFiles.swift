import HeapCore

/// Spill heaps: shared mappings of nameless files, which the kernel writes out and drops as it
/// does any file's pages. So they need no swap.
struct SpillFiles {
  var folder: SpillFolder
  let system: System
  private let pageSize: Int
  /// Those that this process made. A forked child has the mappings, but not the files.
  var files: [Address: (file: Int32, size: Int)] = [:]
  /// Only while a child is being forked.
  var childsCopy: SpillCopy?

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
      guard let (file, _) = files.values.first else { throw error }
      return SpillFolder.usable(of: try system.diskRoom(under: file))
    }
  }

  /// Maps a new, sparse file over reserved addresses.
  mutating func map(_ heap: DeviceHeap) throws(DeviceError) {
    let file = try folder.openFile()
    do {
      try folder.naming { [system] () throws(DeviceError) in
        try system.resize(file: file, to: heap.size)
        try system.map(file: file, heap.size, at: heap.base, .readWrite, isShared: true)
      }
    } catch {
      system.closeFile(file)
      throw error
    }
    // Where the file system has large folios, this makes one fault and one read of each page.
    system.preferHugePages(heap.base, heap.size)
    files[heap.base] = (file, heap.size)
  }

  mutating func release(_ heap: DeviceHeap) {
    system.unmap(heap.base, heap.size)
    guard let (file, _) = files.removeValue(forKey: heap.base) else { return }
    system.closeFile(file)
  }

  func commit(_ pages: Extent) throws(DeviceError) {
    let file = try file(under: pages)
    do {
      try folder.naming { () throws(DeviceError) in
        try system.reserveDisk(file: file, offset: pages.offset, length: pages.length)
      }
    } catch {
      // A full disk keeps whatever part it could give.
      try? decommit(pages)
      throw error
    }
  }

  /// Drops the pages unwritten, and frees their disk blocks, where the file system has holes.
  func decommit(_ pages: Extent) throws(DeviceError) {
    try system.punchHole(file: file(under: pages), offset: pages.offset, length: pages.length)
  }

  /// Writing to a page that the kernel has evicted would first read its dead contents back.
  func recycle(_ pages: Extent) throws(DeviceError) {
    let isEvicted = stride(from: 0, to: pages.length, by: pageSize).contains {
      system.residentBytes(pages.start + Address($0), 1) == 0
    }
    guard isEvicted, let file = try? file(under: pages),
      (try? system.punchHole(file: file, offset: pages.offset, length: pages.length)) == true
    else { return }
    try commit(pages)
  }

  /// A table of small pages outlives them, and each write through one then makes the file system go
  /// over the whole huge page. Unmapping frees it. Only a shared mapping keeps its contents.
  func mapAfresh(_ pages: Extent) {
    guard let (_, size) = files[pages.heap.base] else { return }
    try? system.discard(pages.start, min(pages.length, size - pages.offset))
  }

  private func file(under pages: Extent) throws(DeviceError) -> Int32 {
    guard let (file, _) = files[pages.heap.base] else {
      throw DeviceError("the spill file belongs to the parent process")
    }
    return file
  }
}
