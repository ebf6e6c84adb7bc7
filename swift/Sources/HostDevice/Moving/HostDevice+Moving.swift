#if os(Linux)
  import CSystem
  import HeapCore

  extension HostDevice {
    /// The kernel counts the cache of files as available. Part of that is for the program's code.
    public var roomForFiles: Int {
      let room = memory.tightest
      return max(
        0, room.bytes + room.bound.reserve - min(room.bound.reserve / 2, Tuning.roomForCode))
    }

    /// A hint for part of a huge page would break it up. One that two blocks share leaves with the
    /// later block, which is mostly used later too.
    public func startHint(_ direction: Direction, _ bytes: Range<Address>) -> Fence {
      let (start, end, page) = (Int(bytes.lowerBound), Int(bytes.upperBound), traits.pageSize)
      let stop = direction == .fetch ? end.roundedUp(to: page) : end.roundedDown(to: page)
      return hints.start(direction, Address(start.roundedDown(to: page))..<Address(stop))
    }

    public func awaitHint(_ fence: Fence) -> Int {
      let start = monotonicNanoseconds()
      hints.wait(for: fence)
      return monotonicNanoseconds() - start
    }

    public func mapAfresh(_ pages: Extent) { spill.mapAfresh(pages) }

    public var adoptedBytes: Int { adoptions.bytes }

    /// A tensor's first and last pages may be a neighbour's too, and written.
    public func backing(of bytes: Range<Address>, isUrgent: Bool) -> ForeignBacking? {
      let middle = bytes.lowerBound + Address(bytes.count / 2)
      // A page that has been written is no file's any more, but its mapping still is.
      let mayBeMapped = system.hasFilePage(at: middle)
      guard let mapping = knownMappings.find(middle, isUrgent: isUrgent && mayBeMapped),
        mayBeMapped || mapping.isPrivate
      else { return mayBeMapped && !isUrgent ? nil : .other }
      // Shared memory is listed as a file too, and so is one on tmpfs.
      let folder = mapping.path[..<(mapping.path.lastIndex(of: "/") ?? mapping.path.startIndex)]
      guard (try? system.disk(under: String(folder)))?.isInRAM == false else { return .other }
      return mapping.isPrivate ? .privateFile : .file
    }

    public func privateMappingBytes(over least: Int, isUrgent: Bool) -> Int? {
      guard let all = knownMappings.list(isUrgent: isUrgent) else { return nil }
      // A library's own data is such a mapping too.
      let libraries = Set(all.filter { $0.access == "r-xp" }.map { $0.file })
      return all.filter { $0.isPrivate && $0.bytes.count > least && !libraries.contains($0.file) }
        .reduce(0) { $0 + $1.bytes.count }
    }

    public func forgetMappings() { knownMappings.forget() }

    public func writtenBytes(in bytes: Range<Address>) -> Int {
      let pages = bytes.wholePages
      let count = system.withPagemap {
        sys_anonymous_bytes($0, pages.lowerBound, pages.count, false)
      }
      return count < 0 ? bytes.count : Int(count)
    }

    public func isSharedWithChild(_ bytes: Range<Address>) -> Bool {
      let page = System.smallPageSize
      let middle = (Int(bytes.lowerBound) + bytes.count / 2).roundedDown(to: page)
      return system.withPagemap { sys_anonymous_bytes($0, Address(middle), page, true) > 0 }
    }

    public func adopt(_ bytes: Range<Address>) throws(DeviceError) {
      try adoptions.adopt(bytes, in: spill.folder)
    }
  }
#endif
