/// How much may be cached without taking what the rest of the process could need.
///
/// A bound on touched memory is reached no faster than pages can be filled, so the background thread
/// can give way in time, if it is far. A bound on mappings can be reached by one call.
struct CacheLimit {
  /// Filling this much takes 250 ms, which is several of the background thread's slowest looks.
  private static var farFromBound: Int { 1536.mebibytes }
  /// Nearer than that, the cache may have this part of what is left.
  private static var touchedDivisor: Int { 8 }
  /// Under a bound on mappings it may have this part, however far that is.
  private static var mappedDivisor: Int { 32 }
  /// Always allowed, so that a small temporary does not cost a system call. `malloc` keeps as much.
  static var least: Int { 4.mebibytes }
  /// In nanoseconds. Reading the bounds takes about a fiftieth of this.
  private static var shortestLook: Int { 10_000_000 }

  /// With no more resident bytes than this, no cache is too large.
  private(set) var watermark = unlimited
  private var ceilings = Ceilings()
  private var nextLook = 0

  mutating func update(_ ceilings: Ceilings) {
    self.ceilings = ceilings
    watermark = min(ceilings.touched - Self.farFromBound, ceilings.mapped / Self.mappedDivisor)
  }

  /// Beside `taken` resident bytes that are in use.
  func bytes(beside taken: Int) -> Int {
    let (touched, mapped) = (ceilings.touched - taken, ceilings.mapped - taken)
    let forTouched = max(touched - Self.farFromBound, touched / Self.touchedDivisor)
    return max(Self.least, min(forTouched, mapped / Self.mappedDivisor))
  }

  /// Whether the bounds should be read again.
  func isLookDue(at now: Int) -> Bool { now >= nextLook }

  /// The next comes before half of what is free could have been filled.
  mutating func noteLook(at now: Int, resident: Int) {
    let free = min(ceilings.touched, ceilings.mapped) - resident
    nextLook = now + max(Self.shortestLook, free / 2 / ProcessWatch.bytesPerNanosecond)
  }

  func timeToLook(at now: Int) -> Int { max(0, nextLook - now) }
}
