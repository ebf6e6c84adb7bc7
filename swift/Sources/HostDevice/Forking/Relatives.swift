#if os(Linux)
  import CSystem
  import HeapCore

  /// The resident pages that this process shares with its children, and with its ancestors.
  struct Relatives {
    /// One for each group of children that were forked with much the same pages.
    private(set) var children: [SharedPages] = []
    private(set) var ancestors: [SharedPages] = []
    /// Only during a fork.
    private var next: (group: SharedPages, lent: KeptFile)?
    private let system: System
    private let pageSize: Int

    init(system: System, pageSize: Int) { (self.system, self.pageSize) = (system, pageSize) }

    /// Where there is no file to be had, the child is as it would be on stock.
    mutating func willShare(_ extents: [Extent], folder: SpillFolder) {
      forgetEndedChildren()
      // The fork is about to make every page a shared one again.
      markCopiedPages()
      let pages = starts(of: extents).sorted()
      if children.last?.suits(pages) != true {
        guard system.hasPagemap,
          let group = try? SharedPages(pages, pageSize: pageSize, in: folder, system: system)
        else { return }
        children.append(group)
      }
      if let group = children.last, let lent = try? group.file.lend() { next = (group, lent) }
    }

    mutating func didForkInParent() { next = nil }

    mutating func didForkInChild() {
      children = []
      guard let (group, lent) = next.take() else { return }
      group.enterChild(with: lent)
      ancestors.append(group)
    }

    mutating func forgetEndedChildren() { children.removeAll { !$0.file.isLent } }

    func markCopiedPages() {
      guard !children.isEmpty else { return }
      BackgroundReader.run {
        system.withPagemap { for group in children { group.markCopiedPages(pagemap: $0) } }
      }
    }

    func starts(of extents: [Extent]) -> [Address] {
      extents.flatMap { stride(from: $0.start, to: $0.addresses.upperBound, by: pageSize) }
    }
  }
#endif
