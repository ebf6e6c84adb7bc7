#if os(Linux)
  import HeapCore

  extension HostDevice {
    /// The kernel counts the cache of files as available. Part of that is for the program's code.
    public var roomForFiles: Int {
      let room = memory.tightest
      return max(0, room.bytes + room.bound.reserve - min(room.bound.reserve / 2, 384.mebibytes))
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
    public func isMappedFromFile(_ bytes: Range<Address>) -> Bool {
      let middle = bytes.lowerBound + Address(bytes.count / 2)
      guard system.hasFilePage(at: middle),
        let mapping = system.fileMappings()?.first(where: { $0.bytes.contains(middle) })
      else { return false }
      // Shared memory is listed as a file too, and so is one on tmpfs.
      let folder = mapping.path[..<(mapping.path.lastIndex(of: "/") ?? mapping.path.startIndex)]
      return (try? system.disk(under: String(folder)))?.isInRAM == false
    }

    public func adopt(_ bytes: Range<Address>) throws(DeviceError) {
      try adoptions.adopt(bytes, in: spill.folder)
    }
  }
#endif
