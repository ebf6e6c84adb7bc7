/// The RAM that pages of files may take, as a running mean.
///
/// A kernel's figure swings by a tenth as pages come and go. A plan that followed it would send
/// blocks away at each dip, only to read them again. The kernel itself deals with a sudden fall.
struct FileRoom {
  /// In nanoseconds. Asking the system takes about 20 µs.
  private static var shortestRest: Int { 20_000_000 }
  private static var memory: Int { 2_000_000_000 }

  private(set) var bytes = 0
  private var latestLook: Int?

  mutating func update(at now: Int, look: () -> Int) {
    let passed = min(latestLook.map { now - $0 } ?? Self.memory, Self.memory)
    guard passed >= Self.shortestRest else { return }
    bytes += Int(Double(look() - bytes) * Double(passed) / Double(Self.memory))
    latestLook = now
  }
}
