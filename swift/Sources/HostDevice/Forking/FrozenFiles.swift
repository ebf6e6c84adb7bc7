import CSystem
import HeapCore

/// The spill files from just before a fork until just after it.
///
/// They are copied while the other threads are paused. Those threads have to run during the fork
/// itself, as it waits for locks that they may hold, and what they write then must be in step with
/// the rest of the child's memory. There are two ways to have that.
struct FrozenFiles {
  enum Method {
    /// The parent maps the copy privately until the fork is over, so the kernel divides the writes
    /// as it does any others. The child keeps that mapping, and so can share the copy.
    case privateMapping
    /// The files are read-only meanwhile, and a thread that writes waits. The child gets a copy of
    /// its own, and maps it shared. This is for where private mappings are counted, as under
    /// `RLIMIT_DATA`, or where the system does not say which of their pages were written.
    case writeProtection

    fileprivate var code: Int32 {
      Int32(self == .privateMapping ? SYS_MAP_PRIVATE : SYS_LEAVE_GUARDED)
    }
  }

  private struct Part {
    var mapped: MappedFile
    var snapshot: Snapshot
    /// The opening of the snapshot that the child gets.
    var childsFile: KeptFile
  }

  let method: Method
  private let system: System
  private var parts: [Part] = []
  private var regions: [sys_region] = []

  var files: [MappedFile] { parts.map { $0.mapped } }

  /// Nil if another thread has written or unmapped something meanwhile, and it should be tried
  /// again. `mayShare` is false where a write could pass the page tables by.
  init?(_ files: [MappedFile], method wanted: Method, mayShare: Bool, in places: SnapshotPlaces)
    throws(DeviceError)
  {
    system = places.system
    let spans = files.flatMap { $0.spans }.map { $0.bytes }
    var aliases = wanted == .privateMapping ? system.makeAliases(of: spans) : [:]
    method = aliases.isEmpty ? .writeProtection : .privateMapping
    defer { for (bytes, alias) in aliases { places.system.unmap(alias, bytes.count) } }

    var pieces: [sys_piece] = []
    var inodesOfCopies: [Address: UInt64] = [:]
    for mapped in files {
      let isShareable = method == .privateMapping && mayShare && mapped.spillFile.datesWrites
      let snapshot = try mapped.readySnapshot(mayBeShared: isShareable, in: places)
      let childsFile = (isShareable ? try? snapshot.file.lend() : nil) ?? snapshot.file
      parts.append(Part(mapped: mapped, snapshot: snapshot, childsFile: childsFile))
      let target = try childsFile.requireDescriptor()
      if !snapshot.isFilled { pieces += mapped.pieces(for: target) }
      for var region in try mapped.regions(for: target) {
        region.alias = aliases[region.addresses] ?? 0
        if snapshot.isFilled {
          region.unchanged_file = try mapped.spillFile.file.requireDescriptor()
        }
        if mapped.isAdopted && method == .privateMapping {
          inodesOfCopies[region.piece.start] = try snapshot.file.listedInode()
        }
        regions.append(region)
      }
    }
    regions.sort { $0.piece.start < $1.piece.start }

    let outcome = system.freeze(&regions, writing: pieces, how: method.code)
    regions.removeAll { !$0.is_done }
    for index in regions.indices {
      regions[index].inode = inodesOfCopies[regions[index].piece.start] ?? regions[index].inode
      aliases[regions[index].addresses] = nil
    }
    guard outcome == 0 else {
      if !regions.isEmpty { thawInParent() }
      if outcome == EAGAIN { return nil }
      throw DeviceError(
        """
        the paged tensors could not be copied for a forked child, on the disk under \
        \(places.folder.path) (\(System.describe(outcome)))
        """)
    }
    for part in parts { keepIfShareable(part) }
  }

  mutating func thawInParent() {
    system.thaw(&regions, how: method.code)
    for region in regions where region.alias != 0 && !region.is_done {
      system.unmap(region.alias, region.piece.length)
    }
    for part in parts { part.snapshot.renew() }
  }

  mutating func thawInChild() throws(DeviceError) {
    if method == .writeProtection { try system.thawInChild(&regions) }
    for region in regions {
      if region.alias != 0 { system.unmap(region.alias, region.piece.length) }
      if region.is_done, method == .writeProtection {
        system.preferHugePages(region.piece.start, region.piece.length)
      }
    }
    for part in parts {
      part.mapped.spillFile.replace(with: part.childsFile, isShared: method == .writeProtection)
    }
  }

  /// The file is not mapped where anything writes just now, and its aliases have no pages yet. So
  /// the first write from here on faults, and dates it.
  private func keepIfShareable(_ part: Part) {
    let (spillFile, snapshot) = (part.mapped.spillFile, part.snapshot)
    snapshot.isFilled = true
    let isWatched =
      part.childsFile !== snapshot.file
      && spillFile.file.descriptor.map(system.clearChangeTime) == true
    if !isWatched { spillFile.snapshot = nil }
  }
}

extension MappedFile {
  /// Gives a forked child that has written much of an inherited snapshot a shared copy in its
  /// place, since the written pages of a private mapping cannot page.
  func takeOwnCopy(in places: SnapshotPlaces) throws(DeviceError) {
    let copy = try Snapshot(of: self, in: places).file
    let target = try copy.requireDescriptor()
    var regions = try regions(for: target).sorted { $0.piece.start < $1.piece.start }
    _ = places.system.freeze(&regions, writing: pieces(for: target), how: Int32(SYS_MAP_SHARED))
    let moved = regions.filter { $0.is_done }
    for region in moved { places.system.preferHugePages(region.piece.start, region.piece.length) }
    if !moved.isEmpty { spillFile.replace(with: copy, isShared: true) }
  }

  fileprivate func pieces(for target: Int32) -> [sys_piece] {
    spans.flatMap { span in
      span.runs.map { sys_piece($0, in: target, at: span.offsets(of: $0).lowerBound) }
    }
  }

  fileprivate func regions(for target: Int32) throws(DeviceError) -> [sys_region] {
    let inode = isAdopted ? try spillFile.file.listedInode() : 0
    return spans.map {
      sys_region(
        piece: sys_piece($0.bytes, in: target, at: $0.offset), inode: inode, alias: 0,
        unchanged_file: -1, is_done: false)
    }
  }
}

extension KeptFile {
  fileprivate func listedInode() throws(DeviceError) -> UInt64 {
    guard let inode = listedIdentity?.last else { throw .unlistedMappings }
    return inode
  }
}

extension DeviceError {
  static var unlistedMappings: Self { DeviceError("/proc/self/maps cannot be read") }
}
