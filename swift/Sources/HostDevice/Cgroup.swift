import HeapCore

/// One level of a memory cgroup, of version 1 or 2.
struct Cgroup {
  var folder: String
  var isVersion2: Bool

  /// The process's own cgroups and their ancestors, as far as they are mounted.
  static func enclosing(system: System, root: String) -> [Cgroup] {
    let lines = { (path: String) in (system.text(of: root + path) ?? "").split(separator: "\n") }
    let mounts = lines("/proc/self/mountinfo").map { $0.split(separator: " ") }
    return lines("/proc/self/cgroup").flatMap { line -> [Cgroup] in
      let fields = line.split(separator: ":", maxSplits: 2, omittingEmptySubsequences: false)
      guard fields.count == 3, fields[1].isEmpty || namesMemory(fields[1]),
        let mount = mounts.last(where: { isMount($0, ofVersion2: fields[1].isEmpty) })
      else { return [] }
      // In a container the mount starts partway down the path.
      let (path, top) = (fields[2].split(separator: "/"), mount[3].split(separator: "/"))
      let below = path.starts(with: top) ? Array(path.dropFirst(top.count)) : []
      return (0...below.count).map { depth in
        let folder = ([mount[4]] + below.prefix(depth)).joined(separator: "/")
        return Cgroup(folder: root + folder, isVersion2: fields[1].isEmpty)
      }
    }
  }

  /// Past `memory.high` a process is throttled to a crawl, so that counts as a limit too. Version 1
  /// also tells of the limits above, which a container cannot see.
  func limit(_ system: System) -> Int? {
    let sources =
      isVersion2
      ? [("memory.max", ""), ("memory.high", "")]
      : [("memory.limit_in_bytes", ""), ("memory.stat", "hierarchical_memory_limit ")]
    return sources.compactMap { read($0, system)?.number(after: $1) }.min()
  }

  /// Its usage, less the file cache and the caches of the kernel's own, which it can drop.
  func unreclaimable(_ system: System) -> Int {
    let usage = read(isVersion2 ? "memory.current" : "memory.usage_in_bytes", system)
    let (stat, prefix) = (read("memory.stat", system), isVersion2 ? "" : "total_")
    let caches = ["active_file ", "inactive_file ", "slab_reclaimable "]
      .compactMap { stat?.number(after: prefix + $0) }
    return max(0, caches.reduce(usage?.number(after: "") ?? 0, -))
  }

  /// Nil where it has no bound of its own on swap. Version 1 bounds memory and swap together.
  func swapRoom(_ system: System) -> Int? {
    func room(_ limit: String, _ usage: String) -> Int? {
      guard let limit = read(limit, system)?.number(after: ""),
        let usage = read(usage, system)?.number(after: "")
      else { return nil }
      return min(limit, unlimited) - usage
    }
    if isVersion2 { return room("memory.swap.max", "memory.swap.current") }
    guard read("memory.swappiness", system)?.number(after: "") != 0 else { return 0 }
    guard let both = room("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
      let memory = room("memory.limit_in_bytes", "memory.usage_in_bytes"), both < unlimited / 2
    else { return nil }
    return both - memory
  }

  private func read(_ name: String, _ system: System) -> String? {
    system.text(of: "\(folder)/\(name)")
  }

  private static func namesMemory(_ list: Substring) -> Bool {
    list.split(separator: ",").contains("memory")
  }

  /// A line of mountinfo ends with the file system's type, its source and its options.
  private static func isMount(_ fields: [Substring], ofVersion2: Bool) -> Bool {
    guard fields.count >= 10 else { return false }
    let type = fields[fields.count - 3]
    return ofVersion2
      ? type == "cgroup2" : type == "cgroup" && namesMemory(fields[fields.count - 1])
  }
}
