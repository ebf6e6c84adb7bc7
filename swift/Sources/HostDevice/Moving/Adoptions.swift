#if os(Linux)
  import HeapCore

  /// Spill files that are mapped over the program's own mappings of a checkpoint.
  ///
  /// The program may unmap those at any time and use the addresses again, so what is still adopted
  /// is always the kernel's word.
  struct Adoptions {
    private struct File {
      var spillFile: SpillFile
      /// The offsets of each adoption. No two have a huge page in common.
      var held: [Range<Int>] = []
      /// Where the next would go. Nil in an inherited file, which takes no more.
      var end: Int? = 0
    }

    private let system: System
    private let pageSize: Int
    private var files: [File] = []
    private var nextLook = 0

    init(system: System, pageSize: Int) { (self.system, self.pageSize) = (system, pageSize) }

    var bytes: Int { files.flatMap { $0.held }.reduce(0) { $0 + $1.count } }
    var spillFiles: [SpillFile] { files.map { $0.spillFile } }

    mutating func adopt(_ bytes: Range<Address>, in folder: SpillFolder) throws(DeviceError) {
      let (pages, all) = (bytes.wholePages, system.fileMappings() ?? [])
      let mappings = all.filter { $0.bytes.overlaps(pages) }
      guard mappings.reduce(0, { $0 + $1.bytes.clamped(to: pages).count }) == pages.count,
        mappings.allSatisfy({ isAdopted($0) || $0.isPrivate })
      else { throw DeviceError("it is not a private mapping of a file") }
      if mappings.allSatisfy(isAdopted) { return }
      _ = releaseAbandoned(among: all)
      guard system.mayReplacePages, pages.count <= (try folder.room()) else {
        throw DeviceError("it cannot be given a spill file")
      }
      if files.last?.end ?? .max >= Tuning.adoptedFileSize
        || files.last?.spillFile.file.descriptor == nil
      {
        let spillFile = try SpillFile(in: folder, system: system)
        guard spillFile.file.listedIdentity != nil else { throw .unlistedMappings }
        files.append(File(spillFile: spillFile))
      }
      let last = files.count - 1
      // A huge page can only be mapped where it lies as it does in its file.
      let offset = (files[last].end ?? 0) + Int(pages.lowerBound) % pageSize
      let file = try files[last].spillFile.file.requireDescriptor()
      let blocks = span(of: offset..<offset + pages.count)
      files[last].end = blocks.upperBound
      var done = 0
      // After a failure, the pieces before it stay adopted.
      defer {
        if done > 0 { files[last].held.append(offset..<offset + done) }
        let spare = done > 0 ? span(of: offset..<offset + done).upperBound : blocks.lowerBound
        if spare < blocks.upperBound {
          _ = try? system.punchHole(file: file, offset: spare, length: blocks.upperBound - spare)
        }
      }
      try system.resize(file: file, to: blocks.upperBound)
      try system.reserveDisk(file: file, offset: blocks.lowerBound, length: blocks.count)
      for mapping in mappings {
        let end = Int(min(mapping.bytes.upperBound, pages.upperBound) - pages.lowerBound)
        while done < end {
          let next = min(
            end, (offset + done + Tuning.adoptedPieceSize).roundedDown(to: pageSize) - offset)
          let piece = pages.lowerBound + Address(done)..<pages.lowerBound + Address(next)
          try system.replace(piece, of: mapping, with: file, at: offset + done)
          done = next
        }
      }
    }

    /// Gives back the disk of what the program has unmapped, and says whether there was any. Unless
    /// it is `thorough`, it looks only now and then.
    mutating func releaseAbandoned(thorough: Bool) -> Bool {
      guard !files.isEmpty, case let start = monotonicNanoseconds(), thorough || start >= nextLook,
        let mappings = system.fileMappings()
      else { return false }
      nextLook = start + (monotonicNanoseconds() - start) * Tuning.restPerUnmappedLook
      return releaseAbandoned(among: mappings)
    }

    // MARK: Forks

    func mapped(isShared: Bool) throws(DeviceError) -> [MappedFile] {
      let wanted = spillFiles.filter { $0.isShared == isShared }
      guard !wanted.isEmpty else { return [] }
      guard let all = system.fileMappings() else { throw .unlistedMappings }
      return wanted.compactMap { spillFile in
        let spans = mappings(of: spillFile, among: all).map {
          MappedFile.Span(bytes: $0.bytes, offset: $0.offset, runs: [$0.bytes])
        }
        return spans.isEmpty ? nil : MappedFile(spillFile: spillFile, spans: spans, isAdopted: true)
      }
    }

    /// In a forked child, before the `copied` files become its own.
    mutating func leaveParent(keeping copied: [MappedFile]) {
      files = spillFiles.compactMap { spillFile in
        let isKept = !spillFile.isShared || copied.contains { $0.spillFile === spillFile }
        return isKept ? File(spillFile: spillFile, end: nil) : nil
      }
    }

    // MARK: What is still mapped

    private mutating func releaseAbandoned(among first: [Mapping]) -> Bool {
      guard files.contains(where: { isUnused($0, first) || !abandoned(in: $0, first).isEmpty }),
        // One that another thread moves while they are being listed can be missed once.
        let both = system.fileMappings().map({ first + $0 })
      else { return false }
      let before = (files.count, bytes)
      files = files.filter { !isUnused($0, both) }
      for index in files.indices {
        guard let file = files[index].spillFile.file.descriptor else { continue }
        for offsets in abandoned(in: files[index], both) {
          let blocks = span(of: offsets)
          _ = try? system.punchHole(file: file, offset: blocks.lowerBound, length: blocks.count)
          files[index].held.removeAll { $0 == offsets }
        }
      }
      return (files.count, bytes) != before
    }

    private func isUnused(_ file: File, _ all: [Mapping]) -> Bool {
      file.spillFile.file.listedIdentity != nil && mappings(of: file.spillFile, among: all).isEmpty
    }

    private func abandoned(in file: File, _ all: [Mapping]) -> [Range<Int>] {
      let used = mappings(of: file.spillFile, among: all).map {
        $0.offset..<$0.offset + $0.bytes.count
      }
      return file.held.filter { offsets in !used.contains { $0.overlaps(offsets) } }
    }

    private func mappings(of spillFile: SpillFile, among all: [Mapping]) -> [Mapping] {
      let identity = spillFile.file.listedIdentity
      return all.filter { $0.file == identity && !spillFile.file.isPin($0.bytes) }
    }

    private func isAdopted(_ mapping: Mapping) -> Bool {
      spillFiles.contains { $0.isShared && $0.file.listedIdentity == mapping.file }
    }

    /// A write through a mapping can need blocks for all of its huge page.
    private func span(of offsets: Range<Int>) -> Range<Int> {
      offsets.lowerBound.roundedDown(to: pageSize)..<offsets.upperBound.roundedUp(to: pageSize)
    }
  }
#endif
