/// How much may be cached without taking what the rest of the process could need.
///
/// A bound on touched memory is reached no faster than pages can be filled, so the background thread
/// can give way in time, if it is far. A bound on mappings can be reached by one call.
struct CacheLimit {
  /// With no more resident bytes than this, no cache is too large.
  private(set) var watermark = unlimited
  private var ceilings = Ceilings()
  private var nextLook = 0

  mutating func update(_ ceilings: Ceilings) {
    self.ceilings = ceilings
    watermark = min(ceilings.touched - Tuning.farFromBound, ceilings.mapped / Tuning.mappedDivisor)
  }

  /// Beside `taken` resident bytes that are in use.
  func bytes(beside taken: Int) -> Int {
    let (touched, mapped) = (ceilings.touched - taken, ceilings.mapped - taken)
    let forTouched = max(touched - Tuning.farFromBound, touched / Tuning.touchedDivisor)
    return max(Tuning.leastCache, min(forTouched, mapped / Tuning.mappedDivisor))
  }

  /// Whether the bounds should be read again.
  func isLookDue(at now: Int) -> Bool { now >= nextLook }

  /// The next comes before half of what is free could have been filled.
  mutating func noteLook(at now: Int, resident: Int) {
    let free = min(ceilings.touched, ceilings.mapped) - resident
    nextLook = now + max(Tuning.shortestBoundsLook, free / 2 / Tuning.bytesPerNanosecond)
  }

  func timeToLook(at now: Int) -> Int { max(0, nextLook - now) }
}
