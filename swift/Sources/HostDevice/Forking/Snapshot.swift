import CSystem
import HeapCore

/// A copy of what is live in one spill file, at the same offsets, for forked children.
///
/// It is never a reflink. The parent's next write would then need a new disk block, and on a full
/// disk that is a signal.
final class Snapshot {
  let file: KeptFile
  /// Once it is, children may have it mapped, and it is never written again.
  var isFilled = false
  private let offsets: [Range<Int>]
  private var keptUntil = 0

  /// Takes the room now, on disk or else in RAM.
  init(of mapped: MappedFile, in places: SnapshotPlaces) throws(DeviceError) {
    offsets = mapped.usedOffsets.sorted { $0.lowerBound < $1.lowerBound }
    file = try places.makeFile(holding: offsets)
    renew()
  }

  /// Whether a child has it, or may be about to.
  func isWanted(withGrace: Bool) -> Bool {
    withGrace && monotonicNanoseconds() < keptUntil || file.isLent
  }

  func renew() { keptUntil = monotonicNanoseconds() + Tuning.snapshotGrace }

  func covers(_ mapped: MappedFile) -> Bool {
    var rest = offsets[...]
    return mapped.usedOffsets.sorted { $0.lowerBound < $1.lowerBound }.allSatisfy { wanted in
      rest = rest.drop { $0.upperBound < wanted.upperBound }
      return rest.first?.contains(wanted.lowerBound) == true
    }
  }
}

/// Where a snapshot can go.
struct SnapshotPlaces {
  let folder: SpillFolder
  let system: System
  let pageSize: Int
  /// Nil keeps it out of RAM.
  let memory: SystemMemory?

  /// `offsets` are in order.
  func makeFile(holding offsets: [Range<Int>]) throws(DeviceError) -> KeptFile {
    // A write through a mapping can need blocks for all of its huge page.
    let pages = offsets.map {
      $0.lowerBound.roundedDown(to: pageSize)..<$0.upperBound.roundedUp(to: pageSize)
    }
    let size = pages.reduce(0) { $0 + $1.count }
    do throws(DeviceError) {
      let room = try folder.room()
      guard size <= room else {
        throw DeviceError("the disk under \(folder.path) has room for \(room.asBytes)")
      }
      let file = try folder.openFile()
      try folder.naming { () throws(DeviceError) in try reserve(pages, in: file) }
      return file
    } catch {
      if let memory, size <= memory.tightest.bytesIntoReserve,
        let file = try? KeptFile(system.openFileInRAM(), system: system),
        (try? reserve(pages, in: file)) != nil
      {
        return file
      }
      throw DeviceError(
        """
        a forked child needs its own copy of \(size.asBytes) of paged tensors. RAM cannot hold it, \
        and \(error.cause). Free disk space, choose another spill_dir, or use the spawn method.
        """)
    }
  }

  private func reserve(_ pages: [Range<Int>], in file: KeptFile) throws(DeviceError) {
    let descriptor = try file.requireDescriptor()
    try system.resize(file: descriptor, to: pages.last?.upperBound ?? 0)
    for run in pages {
      try system.reserveDisk(file: descriptor, offset: run.lowerBound, length: run.count)
    }
  }
}

extension MappedFile {
  /// Leaves the spill file with a snapshot that is empty, or else proved to be as the file is.
  func readySnapshot(mayBeShared: Bool, in places: SnapshotPlaces) throws(DeviceError) -> Snapshot {
    if let kept = spillFile.snapshot, kept.file.descriptor != nil, kept.covers(self),
      !kept.isFilled || mayBeShared && spillFile.isUnchanged
    {
      kept.renew()
      return kept
    }
    // First, as it may be what takes the room.
    spillFile.snapshot = nil
    let snapshot = try Snapshot(of: self, in: places)
    spillFile.snapshot = snapshot
    return snapshot
  }
}

extension SpillFile {
  /// Since its snapshot was filled.
  var isUnchanged: Bool { datesWrites && file.descriptor.map(sys_is_unchanged) == true }

  /// The children keep it for as long as they need it. True if there was one to let go of.
  func dropUnwantedSnapshot(withGrace: Bool) -> Bool {
    guard let kept = snapshot, kept.isFilled && !isUnchanged || !kept.isWanted(withGrace: withGrace)
    else { return false }
    snapshot = nil
    return true
  }
}
