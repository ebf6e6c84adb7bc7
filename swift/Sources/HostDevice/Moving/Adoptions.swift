#if os(Linux)
  import HeapCore

  /// Spill files that are mapped over the program's own mappings of a checkpoint.
  ///
  /// The program may unmap those at any time and use the addresses again, so what is still adopted
  /// is always the kernel's word. A file only grows, and goes whole, as a child may be reading it.
  struct Adoptions {
    private struct File {
      var descriptor: Int32
      var identity: [UInt64]?
      var size = 0
    }

    /// Larger files would keep more disk after part of a model has gone, and smaller ones more
    /// descriptors.
    private static var fileSize: Int { 1.gibibytes }
    /// Looking takes at most this share of the time.
    private static var restPerLook: Int { 500 }

    private let system: System
    private var files: [File] = []
    private var nextLook = 0

    init(system: System) { self.system = system }

    var bytes: Int { files.reduce(0) { $0 + $1.size } }

    mutating func adopt(_ bytes: Range<Address>, in folder: SpillFolder, pageSize: Int)
      throws(DeviceError)
    {
      let pages = bytes.wholePages
      let mappings = system.fileMappings()?.filter { $0.bytes.overlaps(pages) } ?? []
      guard mappings.reduce(0, { $0 + $1.bytes.clamped(to: pages).count }) == pages.count,
        mappings.allSatisfy({ isAdopted($0) || $0.access == "rw-p" })
      else { throw DeviceError("it is not a private mapping of a file") }
      if mappings.allSatisfy(isAdopted) { return }
      guard system.mayReplacePages, pages.count <= (try folder.room()) else {
        throw DeviceError("it cannot be given a spill file")
      }
      if files.last?.size ?? .max >= Self.fileSize {
        files.append(File(descriptor: try folder.openFile()))
      }
      let last = files.count - 1
      // A huge page can only be mapped where it lies as it does in its file.
      let offset = files[last].size.roundedUp(to: pageSize) + Int(pages.lowerBound) % pageSize
      let (file, piece) = (files[last].descriptor, 256.mebibytes)
      files[last].size = offset + pages.count
      try system.reserveDisk(file: file, offset: offset, length: pages.count)
      for done in stride(from: 0, to: pages.count, by: piece) {
        try system.write(
          from: pages.lowerBound + Address(done), min(piece, pages.count - done), to: file,
          offset: offset + done)
      }
      try system.map(file: file, offset: offset, over: pages, isShared: true)
      system.preferHugePages(pages.lowerBound, pages.count)
      guard files[last].identity == nil else { return }
      files[last].identity = system.fileMappings()?.first { $0.bytes.overlaps(pages) }?.file
    }

    mutating func releaseAbandoned() {
      guard !files.isEmpty, case let start = monotonicNanoseconds(), start >= nextLook,
        let mapped = system.fileMappings()?.map({ $0.file })
      else { return }
      nextLook = start + (monotonicNanoseconds() - start) * Self.restPerLook
      files.removeAll { [system] file in
        guard !mapped.contains(file.identity ?? []) else { return false }
        system.closeFile(file.descriptor)
        return true
      }
    }

    /// Before a fork: makes every mapping private again, so that the child sees none of the
    /// parent's later writes. Those cannot page, so it is false, with nothing done, past `most`.
    func giveBack(atMost most: Int) -> Bool {
      let mappings = adopted
      return mappings.reduce(0) { $0 + $1.bytes.count } <= most && mappings.allSatisfy(makePrivate)
    }

    /// In a forked child: makes its writes its own.
    mutating func isolate() {
      for mapping in adopted where !makePrivate(mapping) {
        try? system.protect(mapping.bytes.lowerBound, mapping.bytes.count, .read)
      }
      closeAll()
    }

    mutating func closeAll() {
      for file in files { system.closeFile(file.descriptor) }
      files = []
    }

    private var adopted: [Mapping] {
      files.isEmpty ? [] : system.fileMappings()?.filter(isAdopted) ?? []
    }

    private func isAdopted(_ mapping: Mapping) -> Bool {
      mapping.access.hasSuffix("s") && descriptor(of: mapping) != nil
    }

    private func descriptor(of mapping: Mapping) -> Int32? {
      files.first { $0.identity == mapping.file }?.descriptor
    }

    private func makePrivate(_ mapping: Mapping) -> Bool {
      guard let file = descriptor(of: mapping) else { return false }
      return
        (try? system.map(file: file, offset: mapping.offset, over: mapping.bytes, isShared: false))
        != nil
    }
  }
#endif
