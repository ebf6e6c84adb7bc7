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
  var dataRoom: Room? {
    let own = room(under: current.data, "RLIMIT_DATA", usage: "VmData:", remedy: "raise ulimit -d")
    return [own, commitRoom].compactMap { $0 }.min { $0.bytes < $1.bytes }
  }

  /// For mappings of every kind.
  var addressRoom: Room? {
    var room = room(
      under: current.address, "RLIMIT_AS", usage: "VmSize:", remedy: "raise ulimit -v")
    room?.bound.countsSpill = true
    return room
  }

  private var commitRoom: Room? {
    guard isStrict, let machine = system.text(of: root + "/proc/meminfo"),
      let limit = machine.number(after: "CommitLimit:")?.kibibytes,
      let usage = machine.number(after: "Committed_AS:")?.kibibytes
    else { return nil }
    return Room(
      of: "the machine's commit limit (vm.overcommit_memory=2)", total: limit,
      available: limit - usage, remedy: "add swap, or raise vm.overcommit_ratio")
  }

  private func room(under limit: Int, _ name: String, usage label: String, remedy: String) -> Room?
  {
    // macOS has no /proc, and does not hold mappings to these limits either.
    guard limit >= 0, let usage = system.text(of: "/proc/self/status")?.number(after: label) else {
      return nil
    }
    return Room(of: name, total: limit, available: limit - usage.kibibytes, remedy: remedy)
  }
}
