import CSystem
import HeapCore

/// The calls that see which pages take RAM.
extension System {
  static var smallPageSize: Int { Int(getpagesize()) }

  /// How many of the bytes, 2 MiB at most, are in RAM. If the system will not say, they all are.
  func residentBytes(_ address: Address, _ length: Int) -> Int {
    let start = Int(address).roundedDown(to: Self.smallPageSize)
    let end = (Int(address) + length).roundedUp(to: Self.smallPageSize)
    let resident = try? attempt(.mincore) { Int32(sys_bytes_in_core(Address(start), end - start)) }
    return min(resident.map(Int.init) ?? length, length)
  }

  /// The process's memory in RAM that no disk backs: its own, and shared memory.
  func unpageableBytes() -> Int? {
    guard let status = text(of: "/proc/self/status"), let own = status.number(after: "RssAnon:")
    else { return nil }
    return (own + (status.number(after: "RssShmem:") ?? 0)).kibibytes
  }

  /// Whether a device can write to some of the process's pages without a fault.
  var hasPinnedPages: Bool { text(of: "/proc/self/status")?.number(after: "VmPin:") ?? 0 > 0 }

  var activity: Activity {
    var (faults, nanoseconds) = (Int64(0), Int64(0))
    sys_get_activity(&faults, &nanoseconds)
    return Activity(faults: Int(faults), cpuNanoseconds: Int(nanoseconds))
  }
}

#if os(Linux)
  extension System {
    /// An estimate from a few places, which avoid the round offsets where rows begin.
    func nonzeroBytes(_ address: Address, _ length: Int) -> Int {
      let spots = Int(SYS_SPOTS)
      let step = length / (2 * spots + 1) * 2
      guard step >= 64 else { return length }
      let count = try? attempt(.read) { sys_count_nonzero(address + Address(step / 2), step) }
      return length / spots * Int(count ?? 0)
    }
  }
#endif
