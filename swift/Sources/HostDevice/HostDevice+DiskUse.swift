import CSystem
import HeapCore

#if os(Linux)
  extension HostDevice {
    public func diskUse() -> DiskUse? {
      guard let counts = system.text(of: "/proc/self/io"),
        let read = counts.number(after: "read_bytes:"), let asked = counts.number(after: "rchar:")
      else { return nil }
      var work: [Int32: Int] = [:]
      for thread in threads() { work[thread] = userMilliseconds(of: thread) }
      return DiskUse(read: read, readOnRequest: asked, work: work)
    }

    private func threads() -> ArraySlice<Int32> {
      var (ids, count) = ([Int32](repeating: 0, count: 1024), Int32(0))
      ids.withUnsafeMutableBufferPointer { ids in
        BackgroundReader.run { count = sys_list_threads(ids.baseAddress, Int32(ids.count)) }
      }
      return ids.prefix(Int(count))
    }

    private func userMilliseconds(of thread: Int32) -> Int? {
      // It is the twelfth field after the thread's name, which may hold any character.
      guard let line = system.text(of: "/proc/self/task/\(thread)/stat")?.utf8,
        let name = line.lastIndex(of: UInt8(ascii: ")")),
        let field = line[name...].split(separator: UInt8(ascii: " ")).dropFirst(12).first,
        let ticks = Int(Substring(field))
      else { return nil }
      return ticks * 1000 / max(1, sysconf(Int32(_SC_CLK_TCK)))
    }
  }
#endif
