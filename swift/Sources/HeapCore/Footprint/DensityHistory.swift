/// What the program's past blocks say about how it will write the next one.
struct DensityHistory {
  /// For each power of two, the bytes that blocks of that size have left unwritten.
  private var unwritten = SIMD64<Int>()
  /// Huge pages that show no writing. That proves nothing, as zeros may have been written.
  private var blank = 0
  private var largestDense = 0

  /// Whether a block of this size may well be sparse.
  func suspects(blockOf size: Int, used: Int) -> Bool {
    (0...size.log2 + Tuning.doubtedOctaves).reduce(0) { $0 + unwritten[$1] } > Self.tolerance(used)
  }

  /// Whether so many new bytes of a block may have huge pages at once.
  func trusts(_ bytes: Int, inBlockOf size: Int, used: Int) -> Bool {
    blank <= Tuning.toleratedWaste.bytes
      && bytes <= 2 * max(Tuning.toleratedWaste.bytes, largestDense)
      && !suspects(blockOf: size, used: used)
  }

  mutating func noteBlank(_ bytes: Int) { blank += bytes }

  /// Negative when they have been written after all.
  mutating func noteUnwritten(_ bytes: Int, inBlockOf size: Int) {
    unwritten[size.log2] = max(0, unwritten[size.log2] + bytes)
  }

  /// It `isCertain` when small pages showed it.
  mutating func noteDense(blockOf size: Int, isCertain: Bool) {
    largestDense = max(largestDense, size)
    if isCertain { blank = 0 }
    for octave in 0...size.log2 + Tuning.doubtedOctaves {
      unwritten[octave] -= unwritten[octave] / Tuning.forgivenDivisor
    }
  }

  private static func tolerance(_ used: Int) -> Int {
    max(Tuning.toleratedWaste.bytes, used / Tuning.toleratedWaste.divisor)
  }
}
