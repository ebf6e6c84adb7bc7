import CSystem
import HeapCore

/// The rest of the process, as the kernel counts it.
extension System {
  /// The process's resident memory, less what is in `heaps`.
  func residentMemory(outside heaps: [Extent]) -> Outside {
    // In this order, pages that another thread touches meanwhile make it low rather than high.
    var rest = residentMemory()
    let ours = mappedBytes(in: heaps) ?? bytesInCore(in: heaps)
    rest.anonymous = max(0, rest.anonymous - Int(ours.anonymous))
    rest.files = max(0, rest.files - Int(ours.files))
    return rest
  }

  private typealias Bytes = (anonymous: Int64, files: Int64)

  private func residentMemory() -> Outside {
    var all = Outside()
    #if os(Linux)
      let status = text(of: "/proc/self/status")
      let size = { status?.number(after: $0)?.kibibytes ?? 0 }
      (all.anonymous, all.files, all.shared) = (
        size("RssAnon:"), size("RssFile:"), size("RssShmem:")
      )
    #else
      var bytes: Bytes = (0, 0)
      _ = sys_resident_bytes(&bytes.anonymous, &bytes.files)
      (all.anonymous, all.files) = (Int(bytes.anonymous), Int(bytes.files))
    #endif
    return all
  }

  /// Exact, where the kernel has the call.
  private func mappedBytes(in heaps: [Extent]) -> Bytes? {
    #if os(Linux)
      guard let pagemap = try? attempt(.open, { sys_open_for_reading("/proc/self/pagemap") })
      else { return nil }
      defer { closeFile(pagemap) }
      var bytes: Bytes = (0, 0)
      for heap in heaps {
        let result = try? attempt(.ioctl) {
          sys_add_mapped_bytes(pagemap, heap.start, heap.length, &bytes.anonymous, &bytes.files)
        }
        if result == nil { return nil }
      }
      return bytes
    #else
      return nil
    #endif
  }

  /// It also counts pages that were only ever read, and a file's that are cached but not mapped.
  private func bytesInCore(in heaps: [Extent]) -> Bytes {
    var bytes: Bytes = (0, 0)
    for heap in heaps {
      let count = max(0, sys_bytes_in_core(heap.start, heap.length))
      if heap.heap.backing == .spill { bytes.files += count } else { bytes.anonymous += count }
    }
    return bytes
  }
}
