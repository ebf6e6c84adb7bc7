import HeapCore

/// The NUMA nodes that this process may use, for pages that must be made on one of them.
public struct MemoryNodes {
  private let system = System()
  private let root: String
  /// The nearest first. Empty where the machine has only one.
  private var nodes: [(id: Int, room: Int)] = []

  /// `root` lets tests supply their own /proc and /sys.
  public init(nearest: Int, root: String = "") {
    self.root = root
    guard Self.members(of: system.text(of: root + "/sys/devices/system/node/has_memory")).count > 1
    else { return }
    let label = "Mems_allowed_list:\t"
    let line = system.text(of: root + "/proc/self/status")?.split(separator: "\n")
      .first { $0.hasPrefix(label) }
    let allowed = Self.members(of: line.map { String($0.dropFirst(label.count)) })
    nodes = (allowed.filter { $0 == nearest } + allowed.filter { $0 != nearest }).map { ($0, 0) }
  }

  /// Looks again at what they can still give, after their reserves.
  public mutating func measureRoom() -> Int {
    guard !nodes.isEmpty else { return unlimited }
    for index in nodes.indices {
      let id = nodes[index].id
      let text = system.text(of: root + "/sys/devices/system/node/node\(id)/meminfo")
      func size(_ name: String) -> Int {
        text?.number(after: "Node \(id) \(name):")?.kibibytes ?? 0
      }
      let available = size("MemFree") + size("Active(file)") + size("Inactive(file)")
      nodes[index].room = max(0, available - SystemMemory.reserve(of: size("MemTotal")))
    }
    return nodes.reduce(0) { $0 + $1.room }
  }

  /// The nearest that has room for them. Nil where there is no choice.
  public mutating func take(_ bytes: Int) -> Int? {
    guard let index = nodes.firstIndex(where: { $0.room >= bytes }) else { return nil }
    nodes[index].room -= bytes
    return nodes[index].id
  }

  /// Of a list such as "0-2,4".
  private static func members(of list: String?) -> [Int] {
    (list ?? "").split { $0 == "," || $0 == "\n" }.flatMap { part -> [Int] in
      let ends = part.split(separator: "-").compactMap { Int($0) }
      guard let first = ends.first, let last = ends.last, first <= last else { return [] }
      return Array(first...last)
    }
  }
}
