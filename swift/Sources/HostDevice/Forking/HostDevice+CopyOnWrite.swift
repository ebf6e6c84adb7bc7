#if os(Linux)
  import CSystem
  import HeapCore

  extension HostDevice {
    public var ram: (room: Int, reserve: Int) {
      let room = memory.tightest
      return (room.bytes, room.bound.reserve)
    }

    // MARK: In the parent

    public var hasChildren: Bool { !relatives.children.isEmpty }

    public func willShare(_ pages: [Extent]) { relatives.willShare(pages, folder: spill.folder) }

    public func askChildrenToSpill(holdingWriters: Bool) {
      relatives.markCopiedPages()
      let working = relatives.children.filter { $0.askChildren() || $0.areChildrenBusy }
      if holdingWriters { for group in working { group.holdWritersWhileChildrenWork() } }
    }

    // MARK: In a child

    public var hasParent: Bool { !relatives.ancestors.isEmpty }
    public var isAskedToSpill: Bool { relatives.ancestors.contains { $0.hasRequest } }
    public var hasInheritedFiles: Bool { spillFiles.contains { !$0.isShared } }

    public func spillForParent(_ pages: [Extent]) {
      // A heap that has become a shared mapping pages already.
      let inRAM = pages.filter { spill.files[$0.heap.base]?.spillFile.isShared != true }
      let held = Set(relatives.starts(of: inRAM))
      for group in relatives.ancestors where group.hasRequest {
        group.answerRequest(held: held)
        for extent in inRAM { spill.noteInherited(group.file, under: extent.heap) }
      }
    }

    public func takeOwnCopies(of used: [Extent], whereWritten least: Int) {
      if let file = relatives.ancestors.last?.file {
        for pages in used where pages.heap.backing == .resident {
          spill.noteInherited(file, under: pages.heap)
        }
      }
      let places = SnapshotPlaces(
        folder: spill.folder, system: system, pageSize: pageSize, memory: nil)
      for mapped in (try? mappedFiles(used, isShared: false)) ?? [] {
        if writtenBytes(in: mapped) >= least { try? mapped.takeOwnCopy(in: places) }
      }
    }

    private func writtenBytes(in mapped: MappedFile) -> Int {
      var bytes: Int64 = 0
      BackgroundReader.run {
        system.withPagemap { pagemap in
          for run in mapped.spans.flatMap({ $0.runs }) {
            let all = sys_anonymous_bytes(pagemap, run.lowerBound, run.count, false)
            bytes += all - sys_anonymous_bytes(pagemap, run.lowerBound, run.count, true)
          }
        }
      }
      return Int(bytes)
    }
  }
#endif
