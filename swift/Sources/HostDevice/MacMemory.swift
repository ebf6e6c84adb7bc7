import CSystem

/// macOS's RAM, in bytes by kind. A busy Mac has little free, and compresses idle pages to make more.
struct MacMemory {
  var free: Int
  var files: Int
  var purgeable: Int
  /// Of every process, and neither wired nor compressed. Purgeable pages are among them.
  var anonymous: Int
  /// This process's part of that. Tensors hardly compress.
  var own: Int

  /// What can be had without swapping.
  var available: Int {
    let compressible = max(0, anonymous - purgeable - own)
    return free + files + purgeable + compressible - compressible / Tuning.compressionRatio
  }
}

#if os(macOS)
  extension MacMemory {
    /// host_statistics64 has the same counts, but after a few calls in a second it answers from a
    /// cache that all programs share.
    static var current: MacMemory? {
      func bytes(_ kind: String) -> Int? {
        // The kernel may fill only its low half.
        var (pages, size) = (0, MemoryLayout<Int>.size)
        guard sysctlbyname("vm.page_\(kind)_count", &pages, &size, nil, 0) == 0 else { return nil }
        return pages * System.smallPageSize
      }
      var (own, ownFiles) = (Int64(0), Int64(0))
      guard let free = bytes("free"), let files = bytes("pageable_external"),
        let purgeable = bytes("purgeable"), let anonymous = bytes("pageable_internal"),
        sys_resident_bytes(&own, &ownFiles) == 0
      else { return nil }
      return MacMemory(
        free: free, files: files, purgeable: purgeable, anonymous: anonymous, own: Int(own))
    }
  }
#endif
