#if os(Linux)
  import CSystem
  import HeapCore

  /// File systems that write a changed page to new blocks. On a full disk there are none, and a
  /// write through a mapping is then a `SIGBUS`, however much was reserved.
  extension System {
    /// Has an empty file rewritten in place, or throws where that cannot be had.
    func keepBlocksInPlace(of file: Int32) throws(DeviceError) {
      var magic: UInt32 = 0
      try attempt(.statfs) { sys_file_system(file, &magic) }
      // It is set everywhere, since an overlay does not say what lies under it.
      let isFlagged = (try? attempt(.ioctl) { sys_write_in_place(file) }) != nil
      let release = { text(of: "/proc/sys/kernel/osrelease") ?? "" }
      guard let name = Self.copyingFileSystem(magic, isFlagged: isFlagged, release: release) else {
        return
      }
      throw DeviceError(
        "on \(name) a full disk would crash the program: choose another file system")
    }

    /// The name of the file system, if it copies on write all the same.
    static func copyingFileSystem(_ magic: UInt32, isFlagged: Bool, release: () -> String)
      -> String?
    {
      switch magic {
      case 0x2FC1_2FC1: return "ZFS"
      case 0xCA45_1A4E: return "bcachefs"
      case 0x3434: return "NILFS"
      case 0x9123_683E:
        guard isFlagged else { return "Btrfs" }
        // Until then a write through a mapping asked for new blocks in spite of the flag.
        let version = release().split { !$0.isNumber }.prefix(2).compactMap { Int($0) }
        return version.lexicographicallyPrecedes([6, 17]) ? "Btrfs before Linux 6.17" : nil
      default: return nil
      }
    }
  }
#endif
