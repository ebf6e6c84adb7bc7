import HeapCore

/// The host device's constants that were chosen rather than derived. Times are in nanoseconds,
/// unless they say otherwise.
enum Tuning {
  // MARK: Room

  /// The reserve of a bound is this much, but at least and at most these parts of it. That holds a
  /// program's libraries and workspaces, and leaves a small bound most of its room.
  static var reserve: (bytes: Int, leastDivisor: Int, mostDivisor: Int) { (512.mebibytes, 16, 4) }
  /// A request may take all but this part of the reserve, which is left for reporting an error.
  static var lastDivisor: Int { 16 }
  /// Of the cache of files, up to this much is left for the program's code.
  static var roomForCode: Int { 384.mebibytes }
  /// macOS usually compresses programs' pages to a half or less.
  static var compressionRatio: Int { 2 }
  /// Under `ulimit -v` a heap takes this part of the addresses that are left, so others get some.
  static var reservationDivisor: Int { 8 }
  /// Measuring the room takes at most this share of the time.
  static var restPerMeasurement: Int { 50 }
  /// A measurement is stale by the background thread's next full look.
  static var longestCapacityAge: Int { 90_000_000 }
  /// Counting mappings reads all of `/proc/self/maps`, so it waits for this many new ones.
  static var splitsPerCount: Int { 4096 }
  /// The process stays under this part of `vm.max_map_count`, since other code fails at that limit.
  static var mappingsDivisor: Int { 3 }

  // MARK: Spill files

  /// Filling a disk to the last block would break everything else that writes to it.
  static var diskReserve: Int { 256.mebibytes }
  /// Clear of the standard streams, and of the low numbers that programs open and assign.
  static var lowestDescriptor: Int { 512 }

  // MARK: Mapped files

  /// After a write, a fork copies all of a file again. Smaller ones would keep more descriptors.
  static var adoptedFileSize: Int { 1.gibibytes }
  /// Other threads are paused for this much at a time, and its written pages are in RAM twice.
  static var adoptedPieceSize: Int { 32.mebibytes }
  /// Looking for adopted mappings that have gone takes at most this share of the time.
  static var restPerUnmappedLook: Int { 500 }
  /// Unless one is urgent, listing the mappings takes at most this share of the time.
  static var restPerMappingList: Int { 100 }
  /// After this, a listed mapping's addresses may well have been used again.
  static var mappingListLifetime: Int { 1_000_000_000 }

  // MARK: Forks

  /// Each try fails only if another thread unmaps a checkpoint, or makes its first write since the
  /// last fork, within a millisecond or so.
  static var mostSnapshotTries: Int { 100 }
  /// A snapshot is kept this long: workers are forked in a burst, and the first may be quick to end.
  static var snapshotGrace: Int { 250_000_000 }
  /// A page is the children's alone once the parent has stopped sharing this part of it.
  static var copiedDivisor: Int { 4 }
  /// A new child can join earlier ones while no more than this part of its pages differs.
  static var driftDivisor: Int { 16 }
  /// The pages that a child writes before it maps them, so that RAM comes back as it goes.
  static var childsBatch: Int { 8 }
  /// In milliseconds: for children to notice a request, and then for any sign of their work.
  static var patienceWithChildren: (notice: Int, progress: Int) { (50, 3000) }
}
