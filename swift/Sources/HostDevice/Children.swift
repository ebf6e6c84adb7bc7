import HeapCore

/// Knows which forked children still have the spill files mapped. Each holds the writing end of
/// a pipe, which closes when it and its own children have exited or called exec.
struct Children {
  private struct Fork {
    var generation: Int
    /// Nil if no pipe could be made: the child then counts as alive for ever.
    var reading: Int32?
  }

  private let system: System
  private var forks: [Fork] = []
  private var childsEnd: Int32?

  init(system: System) { self.system = system }

  mutating func willFork(generation: Int) {
    forgetExited()
    let pipe = try? system.makePipe()
    forks.append(Fork(generation: generation, reading: pipe?.reading))
    childsEnd = pipe?.writing
  }

  mutating func didForkInParent() {
    childsEnd.map(system.closeFile)
    childsEnd = nil
  }

  /// In a new child, or when the device goes. The child's own end stays open.
  mutating func forgetAll() {
    for fork in forks { fork.reading.map(system.closeFile) }
    (forks, childsEnd) = ([], nil)
  }

  mutating func latestLivingFork() -> Int {
    forgetExited()
    return forks.last?.generation ?? 0
  }

  private mutating func forgetExited() {
    forks.removeAll { [system] fork in
      guard let reading = fork.reading, system.hasHungUp(reading) else { return false }
      system.closeFile(reading)
      return true
    }
  }
}
