#if os(Linux)
  import HeapCore

  /// The process's mappings of files, as they were when last listed. A list takes milliseconds.
  /// Those of torch and Python's `mmap` are announced. Another library's count from the next list.
  struct KnownMappings {
    private let system: System
    /// By address.
    private var mappings: [Mapping] = []
    private var nextLook = 0

    init(system: System) { self.system = system }

    mutating func forget() { mappings = [] }

    /// Nil if it is too soon to look, or they cannot be read.
    mutating func list(isUrgent: Bool) -> [Mapping]? {
      let start = monotonicNanoseconds()
      guard isUrgent || start >= nextLook, let listed = system.fileMappings() else { return nil }
      mappings = listed
      nextLook = start + (monotonicNanoseconds() - start) * Tuning.restPerMappingList
      return listed
    }

    /// Nil if no file is there, or it is too soon to look.
    mutating func find(_ address: Address, isUrgent: Bool) -> Mapping? {
      let isRecent = monotonicNanoseconds() < nextLook + Tuning.mappingListLifetime
      if isRecent, let known = search(address) { return known }
      return list(isUrgent: isUrgent).flatMap { _ in search(address) }
    }

    private func search(_ address: Address) -> Mapping? {
      var rest = mappings[...]
      while !rest.isEmpty {
        let middle = rest.startIndex + rest.count / 2
        if rest[middle].bytes.contains(address) { return rest[middle] }
        rest = address < rest[middle].bytes.lowerBound ? rest[..<middle] : rest[(middle + 1)...]
      }
      return nil
    }
  }
#endif
