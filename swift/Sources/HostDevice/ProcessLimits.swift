import CSystem
import HeapCore

/// The room that `RLIMIT_DATA`, `RLIMIT_AS` and the commit limit leave, less a reserve. They count
/// what is mapped, touched or not. Nil where there is no limit.
struct ProcessLimits {
  private let system: System
  private let root: String
  /// Only with `vm.overcommit_memory=2` is the commit limit enforced.
  private let isStrict: Bool

  init(system: System, root: String = "") {
    (self.system, self.root) = (system, root)
    isStrict = system.text(of: root + "/proc/sys/vm/overcommit_memory")?.number(after: "") == 2
  }

  /// The limits themselves, which cost little to read. -1 is none.
  var current: (data: Int, address: Int) { (Int(sys_data_limit()), Int(sys_address_limit())) }

  /// For private writable mappings.
  var dataRoom: Int? {
    [room(under: current.data, usage: "VmData:"), commitRoom].compactMap { $0 }.min()
  }

  /// For mappings of every kind.
  var addressRoom: Int? { room(under: current.address, usage: "VmSize:") }

  private var commitRoom: Int? {
    guard isStrict, let machine = system.text(of: root + "/proc/meminfo"),
      let limit = machine.number(after: "CommitLimit:")?.kibibytes,
      let usage = machine.number(after: "Committed_AS:")?.kibibytes
    else { return nil }
    return limit - usage - SystemMemory.reserve(of: limit)
  }

  private func room(under limit: Int, usage label: String) -> Int? {
    // macOS has no /proc, and does not hold mappings to these limits either.
    guard limit >= 0, let usage = system.text(of: "/proc/self/status")?.number(after: label) else {
      return nil
    }
    return limit - usage.kibibytes - SystemMemory.reserve(of: limit)
  }
}
