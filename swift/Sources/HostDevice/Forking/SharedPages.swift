#if os(Linux)
  import CSystem
  import HeapCore

  /// Resident pages that forked children share with their parent, and a file that can take them.
  ///
  /// When the parent rewrites or frees such a page, the children are left with the old one, which
  /// takes RAM though they may never read it. The parent marks those pages. The first child to see
  /// a mark writes its page to the file, and each maps the file in place of a page that equals it.
  /// The parent and the children have the same words in memory to do that by.
  final class SharedPages {
    private enum State: UInt { case shared, marked, beingWritten, written, unwritable }

    /// The parent's opening, or in a child the one that was lent to it.
    private(set) var file: KeptFile
    private let system: System
    private let pageSize: Int
    /// In order. Each has the place in the file that it has here.
    private let pages: [Address]
    private let words: UnsafeMutablePointer<UInt>
    private var hasNewMarks = false
    /// In a child.
    private var seenRequests: UInt = 0
    private var isDealtWith: [Bool] = []

    private var requests: UnsafeMutablePointer<UInt> { words }
    private var busyChildren: UnsafeMutablePointer<UInt> { words + 1 }
    private var progress: UnsafeMutablePointer<UInt> { words + 2 }
    private var states: UnsafeMutablePointer<UInt> { words + 3 }

    /// The file is empty, and takes no disk until a child writes to it.
    init(_ pages: [Address], pageSize: Int, in folder: SpillFolder, system: System)
      throws(DeviceError)
    {
      _ = try folder.room()
      let file = try folder.openFile()
      try system.resize(file: file.requireDescriptor(), to: pages.count * pageSize)
      words = try system.mapSharedWords(3 + pages.count)
      (self.file, self.pages, self.pageSize, self.system) = (file, pages, pageSize, system)
    }

    deinit { system.unmap(Address(bitPattern: words), (3 + pages.count) * 8) }

    // MARK: In the parent

    var areChildrenBusy: Bool { Int(bitPattern: sys_load(busyChildren)) > 0 }

    /// Whether a child that is forked now, with these pages, would have much the same as the others.
    func suits(_ current: [Address]) -> Bool {
      let same = Set(pages.indices.filter { state(of: $0) == .shared }.map { pages[$0] })
      return sys_load(progress) == 0
        && current.count { !same.contains($0) } <= current.count / Tuning.driftDivisor
    }

    func markCopiedPages(pagemap: Int32) {
      for index in pages.indices where state(of: index) == .shared {
        let shared = Int(sys_anonymous_bytes(pagemap, pages[index], pageSize, true))
        guard shared >= 0, shared <= pageSize - pageSize / Tuning.copiedDivisor else { continue }
        sys_store(states + index, State.marked.rawValue)
        hasNewMarks = true
      }
    }

    /// False if no page has been marked since the last time.
    func askChildren() -> Bool {
      if hasNewMarks { sys_add(requests, 1) }
      return exchange(&hasNewMarks, with: false)
    }

    func holdWritersWhileChildrenWork() {
      let busy = UnsafeRawPointer(busyChildren).assumingMemoryBound(to: Int.self)
      let hasEnded = system.withTasks {
        sys_hold_while_busy(
          $0, busy, progress, Tuning.patienceWithChildren.notice,
          Tuning.patienceWithChildren.progress)
      }
      // A child was killed or stopped at its work.
      if !hasEnded { sys_store(busyChildren, 0) }
    }

    // MARK: In a child

    func enterChild(with lent: KeptFile) {
      (file, seenRequests) = (lent, sys_load(requests))
      isDealtWith = Array(repeating: false, count: pages.count)
    }

    var hasRequest: Bool { sys_load(requests) != seenRequests }

    /// Moves the marked pages among `held` to the file.
    func answerRequest(held: Set<Address>) {
      seenRequests = sys_load(requests)
      sys_add(busyChildren, 1)
      defer { sys_add(busyChildren, -1) }
      let due = pages.indices.filter {
        !isDealtWith[$0] && state(of: $0) != .shared && held.contains(pages[$0])
      }
      for first in stride(from: 0, to: due.count, by: Tuning.childsBatch) {
        guard let descriptor = file.descriptor else { return }
        let batch = due[first...].prefix(Tuning.childsBatch)
        for index in batch { isDealtWith[index] = true }
        let inRAM = batch.filter { system.residentBytes(pages[$0], pageSize) > 0 }
        for index in inRAM { writeIfFirst(index, to: descriptor) }
        let pieces = inRAM.filter(awaitWrite).map {
          sys_piece(pages[$0]..<pages[$0] + Address(pageSize), in: descriptor, at: $0 * pageSize)
        }
        if !pieces.isEmpty { system.withTasks { sys_map_equal_pieces($0, pieces, pieces.count) } }
      }
    }

    private func writeIfFirst(_ index: Int, to descriptor: Int32) {
      guard sys_replace(states + index, State.marked.rawValue, State.beingWritten.rawValue) else {
        return
      }
      let room = SpillFolder.usable(of: (try? system.diskRoom(under: descriptor)) ?? 0)
      let offset = index * pageSize
      let isWritten =
        room >= pageSize
        && (try? system.reserveDisk(file: descriptor, offset: offset, length: pageSize)) != nil
        && (try? system.write(from: pages[index], pageSize, to: descriptor, offset: offset)) != nil
      sys_store(states + index, (isWritten ? State.written : .unwritable).rawValue)
    }

    /// Another child may be writing it, or have died doing so.
    private func awaitWrite(of index: Int) -> Bool {
      for _ in 0..<Tuning.patienceWithChildren.progress where state(of: index) == .beingWritten {
        usleep(1000)
      }
      sys_add(progress, 1)
      return state(of: index) == .written
    }

    private func state(of index: Int) -> State? { State(rawValue: sys_load(states + index)) }
  }
#endif
