import CSystem
import HeapCore

/// The calls of `Remapping.h`, with the files of /proc that they need.
extension System {
  /// Whether the system says which pages of a private mapping have been written.
  var hasPagemap: Bool { withPagemap { $0 >= 0 } }

  /// Returns 0 or an `errno`.
  func freeze(_ regions: inout [sys_region], writing pieces: [sys_piece], how: Int32) -> Int32 {
    if !pieces.isEmpty, let injected = fault(.write) { return injected }
    return withProcessFiles(for: &regions) {
      sys_freeze($0, &$1, $1.count, pieces, pieces.count, how)
    }
  }

  func thaw(_ regions: inout [sys_region], how: Int32) {
    withProcessFiles(for: &regions) { sys_thaw($0, &$1, $1.count, how) }
  }

  func thawInChild(_ regions: inout [sys_region]) throws(DeviceError) {
    let code = withProcessFiles(for: &regions) { sys_thaw_in_child($0.maps, &$1, $1.count) }
    guard code == 0 else {
      throw DeviceError("a forked child could not map its paged tensors (\(Self.describe(code)))")
    }
  }

  /// For all of the shared mappings, or for none.
  func makeAliases(of spans: [Range<Address>]) -> [Range<Address>: Address] {
    var aliases: [Range<Address>: Address] = [:]
    #if os(Linux)
      for bytes in spans {
        let alias = fault(.mremap) == nil ? sys_make_alias(bytes.lowerBound, bytes.count) : 0
        guard alias != 0 else {
          for (made, alias) in aliases { unmap(alias, made.count) }
          return [:]
        }
        aliases[bytes] = alias
      }
    #endif
    return aliases
  }

  /// Runs `body` with /proc/self/pagemap open, or with -1.
  func withPagemap<Result>(_ body: (Int32) -> Result) -> Result {
    withFile("/proc/self/pagemap", body)
  }

  /// The same for the folder of the process's threads.
  func withTasks<Result>(_ body: (Int32) -> Result) -> Result { withFile("/proc/self/task", body) }

  private func withProcessFiles<Result>(
    for regions: inout [sys_region], _ body: (sys_process_files, inout [sys_region]) -> Result
  ) -> Result {
    let hasAdopted = regions.contains { $0.inode != 0 }
    return withTasks { tasks in
      withPagemap { pagemap in
        withFile(hasAdopted ? "/proc/self/maps" : nil) { maps in
          body(sys_process_files(tasks: tasks, maps: maps, pagemap: pagemap), &regions)
        }
      }
    }
  }

  private func withFile<Result>(_ path: String?, _ body: (Int32) -> Result) -> Result {
    guard let path, let file = try? attempt(.open, { sys_open_for_reading(path) }) else {
      return body(-1)
    }
    defer { closeFile(file) }
    return body(file)
  }
}

extension sys_piece {
  init(_ bytes: Range<Address>, in file: Int32, at offset: Int) {
    self.init(start: bytes.lowerBound, length: bytes.count, file: file, offset: Int64(offset))
  }
}

extension sys_region {
  var addresses: Range<Address> { piece.start..<piece.start + Address(piece.length) }
}
