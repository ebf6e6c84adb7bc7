import CSystem
import HeapCore

/// How much RAM this process can have: the machine's, within every cgroup above it.
public struct SystemMemory {
  /// The least of physical RAM and the cgroups' limits.
  public private(set) var size: Int
  private let physical: Int
  private let system: System
  private let root: String
  private let cgroups: [Cgroup]

  public init() { self.init(system: System()) }

  /// `root` lets tests supply their own /proc and /sys.
  init(system: System, root: String = "") {
    self.system = system
    self.root = root
    cgroups = Cgroup.enclosing(system: system, root: root)
    physical =
      system.text(of: root + "/proc/meminfo")?.number(after: "MemTotal:")?.kibibytes
      ?? sysconf(Int32(_SC_PHYS_PAGES)) * System.smallPageSize
    size = cgroups.compactMap { $0.limit(system) }.reduce(physical, min)
  }

  /// The most that all heaps together may take.
  public var budget: Int { size - Self.reserve(of: size) }

  /// What can still be touched while leaving a reserve. Negative when the reserve is being eaten.
  public var room: Int { tightest.bytes }

  /// The same, with what it comes from.
  public var tightest: Room {
    var tightest = Room(
      of: "the machine's RAM", total: physical, available: available ?? physical)
    for cgroup in cgroups {
      guard let limit = cgroup.limit(system), limit < physical else { continue }
      let room = Room(
        of: "the cgroup's memory limit", total: limit,
        available: limit - cgroup.unreclaimable(system),
        remedy: "give the container or the job more memory")
      if room.bytes < tightest.bytes { tightest = room }
    }
    return tightest
  }

  /// The swap that the process could still fill.
  var swapRoom: Int {
    let free = system.text(of: root + "/proc/meminfo")?.number(after: "SwapFree:")?.kibibytes ?? 0
    return free == 0 ? 0 : max(0, cgroups.compactMap { $0.swapRoom(system) }.reduce(free, min))
  }

  /// What is left for memory that is not ours, whose failure is a crash, and for the kernel to
  /// page through.
  public static func reserve(of total: Int) -> Int {
    let reserve = Tuning.reserve
    return max(total / reserve.leastDivisor, min(total / reserve.mostDivisor, reserve.bytes))
  }

  private var available: Int? {
    #if os(Linux)
      system.text(of: root + "/proc/meminfo")?.number(after: "MemAvailable:")?.kibibytes
    #else
      MacMemory.current?.available
    #endif
  }
}

/// What one bound leaves, after its reserve.
public struct Room {
  public var bytes: Int
  public var bound: Bound

  /// What it leaves where going into the reserve is the only way on.
  var bytesIntoReserve: Int { bytes + bound.reserve - bound.reserve / Tuning.lastDivisor }

  init(of name: String, total: Int, available: Int, remedy: String? = nil) {
    bound = Bound(
      name: name, total: total, reserve: SystemMemory.reserve(of: total), remedy: remedy)
    bytes = available - bound.reserve
  }
}

extension String {
  /// The number on the line that starts with `label`, as in /proc/meminfo.
  func number(after label: String) -> Int? {
    for line in utf8.split(separator: UInt8(ascii: "\n")) where line.starts(with: label.utf8) {
      let digits = line.dropFirst(label.utf8.count).drop { $0 <= 32 }.prefix { $0 > 32 }
      return Int(Substring(digits))
    }
    return nil
  }
}
