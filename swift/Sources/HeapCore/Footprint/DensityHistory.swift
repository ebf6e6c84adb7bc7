/// What the program's past blocks say about how it will write the next one.
struct DensityHistory {
  /// A wrong guess may waste this much, or this part of what is used, before it changes anything.
  private static var tolerated: (bytes: Int, divisor: Int) { (16.mebibytes, 32) }
  /// A sparse block casts doubt on larger ones, and on those up to this many times half its size.
  private static var reach: Int { 2 }
  /// Each dense block clears this part of the doubt on its size.
  private static var forgivenDivisor: Int { 8 }

  /// For each power of two, the bytes that blocks of that size have left unwritten.
  private var unwritten = SIMD64<Int>()
  /// Huge pages that show no writing. That proves nothing, as zeros may have been written.
  private var blank = 0
  private var largestDense = 0

  /// Whether a block of this size may well be sparse.
  func suspects(blockOf size: Int, used: Int) -> Bool {
    (0...size.log2 + Self.reach).reduce(0) { $0 + unwritten[$1] } > Self.tolerance(used)
  }

  /// Whether so many new bytes of a block may have huge pages at once.
  func trusts(_ bytes: Int, inBlockOf size: Int, used: Int) -> Bool {
    blank <= Self.tolerated.bytes && bytes <= 2 * max(Self.tolerated.bytes, largestDense)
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
    for octave in 0...size.log2 + Self.reach {
      unwritten[octave] -= unwritten[octave] / Self.forgivenDivisor
    }
  }

  private static func tolerance(_ used: Int) -> Int {
    max(tolerated.bytes, used / tolerated.divisor)
  }
}
