/// Notices blocks that come back a little larger each time, as a key-value cache does for each
/// token. Their places never repeat, unless each has addresses to grow into.
struct CreepingSizes {
  /// For each power of two, the latest size up to it that had pages moved, and its rises so far.
  private var latest = SIMD64<Int>()
  private var rises = SIMD64<UInt8>()
  /// A bit for each power of two.
  private var creeping: UInt64 = 0

  @inline(__always)
  func includes(_ size: Int) -> Bool { creeping &>> (size &- 1).log2 & 1 != 0 }

  /// True if that is the first sign of creeping at this size.
  mutating func noteMove(under size: Int) -> Bool {
    let octave = (size - 1).log2
    defer { latest[octave] = size }
    guard size != latest[octave] else { return false }
    let isRise =
      size > latest[octave] && size <= latest[octave] + latest[octave] / Tuning.creepDivisor
    rises[octave] = isRise ? min(rises[octave] + 1, Tuning.convincingRises) : 0
    // It may be on its way here from the power of two below.
    guard rises[octave] == Tuning.convincingRises || isRise && includes(size / 2), !includes(size)
    else { return false }
    creeping |= 1 << octave
    return true
  }
}
