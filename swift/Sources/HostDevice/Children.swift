import HeapCore

/// Knows which forked children still have the spill files mapped. Each inherits a token, which
/// goes when it and its own children have exited or called exec.
struct Children {
  private enum Token {
    /// A segment of shared memory. It takes no file descriptor, and goes with the child's mappings.
    case segment(id: Int32)
    /// The reading end of a pipe, where the system gives no such segment.
    case pipe(reading: Int32)
  }

  private let system: System
  private var tokens: [Int: Token] = [:]
  /// What the parent holds only until the fork is done.
  private var childsSegment: Address?
  private var childsEnd: Int32?

  init(system: System) { self.system = system }

  mutating func willFork(generation: Int) {
    if let segment = try? system.attachDoomedSegment() {
      (tokens[generation], childsSegment) = (.segment(id: segment.id), segment.address)
    } else if let pipe = try? system.makePipe() {
      (tokens[generation], childsEnd) = (.pipe(reading: pipe.reading), pipe.writing)
    }
  }

  mutating func didForkInParent() {
    childsSegment.map(system.detachSegment)
    childsEnd.map(system.closeFile)
    (childsSegment, childsEnd) = (nil, nil)
  }

  /// In a new child, or when the device goes. The child keeps its own token.
  mutating func forgetAll() {
    for case .pipe(let reading) in tokens.values { system.closeFile(reading) }
    (tokens, childsSegment, childsEnd) = ([:], nil, nil)
  }

  /// Once it has, it is forgotten. A child that could be given no token never ends.
  mutating func hasEnded(fork generation: Int) -> Bool {
    switch tokens[generation] {
    case .segment(let id) where system.isSegmentGone(id): break
    case .pipe(let reading) where system.hasHungUp(reading): system.closeFile(reading)
    default: return false
    }
    tokens[generation] = nil
    return true
  }
}
