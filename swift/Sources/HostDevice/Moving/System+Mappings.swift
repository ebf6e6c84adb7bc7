#if os(Linux)
  import CSystem
  import HeapCore

  /// One line of /proc/self/maps that has a file.
  struct Mapping {
    var bytes: Range<Address>
    var offset: Int
    /// The device's two numbers, and the inode.
    var file: [UInt64]
    /// Such as "rw-p".
    var access: String
    var path: String

    /// Whether it can be written, and its file does not see that.
    var isPrivate: Bool { access == "rw-p" }
  }

  /// Calls on mappings of files.
  extension System {
    /// `MADV_PAGEOUT` and `MADV_POPULATE_READ`, which older headers lack.
    private static var pageOut: Int32 { 21 }
    private static var populate: Int32 { 22 }

    /// Neither direction changes what an address reads as.
    func hint(_ direction: Direction, _ pages: Range<Address>) {
      if direction == .fetch {
        // Faults read huge pages and map them whole. Readahead, all that there is before Linux
        // 5.14, reads small ones.
        if !advise(Self.populate, pages.lowerBound, pages.count) {
          _ = advise(MADV_WILLNEED, pages.lowerBound, pages.count)
        }
      } else {
        // Paging out passes over what is dirty.
        _ = try? attempt(.fsync) {
          msync(.init(bitPattern: pages.lowerBound), pages.count, MS_SYNC)
        }
        _ = advise(Self.pageOut, pages.lowerBound, pages.count)
      }
    }

    /// Nil if they cannot be read.
    func fileMappings() -> [Mapping]? {
      text(of: "/proc/self/maps")?.utf8.split(separator: UInt8(ascii: "\n")).compactMap { line in
        let fields = line.split(separator: UInt8(ascii: " "), maxSplits: 5)
        func numbers(_ field: Int, radix: Int = 16) -> [UInt64] {
          fields[field].split { $0 == UInt8(ascii: "-") || $0 == UInt8(ascii: ":") }
            .compactMap { UInt64(Substring($0), radix: radix) }
        }
        guard fields.count == 6, let inode = numbers(4, radix: 10).first, inode != 0,
          let offset = numbers(2).first, case let ends = numbers(0), ends.count == 2
        else { return nil }
        return Mapping(
          bytes: Address(ends[0])..<Address(ends[1]), offset: Int(truncatingIfNeeded: offset),
          file: numbers(3) + [inode], access: String(Substring(fields[1])),
          path: String(Substring(fields[5].drop { $0 == UInt8(ascii: " ") })))
      }
    }

    /// Whether the page is a file's, which a private mapping's is until it is written. Unlike a
    /// search of the mappings, it takes microseconds.
    func hasFilePage(at address: Address) -> Bool {
      guard let pagemap = try? attempt(.open, { sys_open_for_reading("/proc/self/pagemap") })
      else { return false }
      defer { closeFile(pagemap) }
      let page = Int(address) / Self.smallPageSize
      _ = advise(Self.populate, Address(page * Self.smallPageSize), 1)
      var entry: UInt64 = 0
      _ = try? attempt(.read) { Int32(pread(pagemap, &entry, 8, off_t(page * 8))) }
      return entry >> 61 & 1 == 1
    }

    /// Copies the pages of one of the program's mappings to a file, and maps that in their place.
    /// Other threads are paused meanwhile, so none sees a gap or loses a write.
    func replace(_ pages: Range<Address>, of mapping: Mapping, with file: Int32, at offset: Int)
      throws(DeviceError)
    {
      let piece = sys_piece(pages, in: file, at: offset)
      var regions = [
        sys_region(
          piece: piece, inode: mapping.file.last ?? 0, alias: 0, unchanged_file: -1, is_done: false)
      ]
      let code = freeze(&regions, writing: [piece], how: Int32(SYS_MAP_SHARED))
      guard code == 0 else { throw DeviceError("it could not be copied (\(Self.describe(code)))") }
      preferHugePages(pages.lowerBound, pages.count)
    }

    /// A device that holds pages would go on using the old ones. CUDA's pins are in no count.
    var mayReplacePages: Bool {
      guard let status = text(of: "/proc/self/status") else { return false }
      return ["VmLck:", "VmPin:"].allSatisfy { status.number(after: $0) ?? 0 == 0 }
        && !sys_is_cuda_started()
    }
  }

  extension Range<Address> {
    /// The system's pages that lie wholly within it.
    var wholePages: Self {
      let end = Int(upperBound).roundedDown(to: System.smallPageSize)
      return Address(
        Swift.min(end, Int(lowerBound).roundedUp(to: System.smallPageSize)))..<Address(end)
    }
  }
#endif
