import CSystem

/// Finds a block by size in constant time: a two-level segregated fit, with 32 bins to each
/// power of two and a bit for each bin that is not empty.
struct SizeIndex {
  private static var levels: Int { 62 }

  private let bins: UnsafeMutablePointer<LinkedList<Block>>
  private let binBits: UnsafeMutablePointer<UInt32>
  private var levelBits: UInt64 = 0

  init?() {
    let bytes = Self.levels * (32 * MemoryLayout<LinkedList<Block>>.stride + 4)
    guard let storage = calloc(1, bytes) else { return nil }
    bins = storage.bindMemory(to: LinkedList<Block>.self, capacity: Self.levels * 32)
    binBits = UnsafeMutableRawPointer(bins + Self.levels * 32)
      .bindMemory(to: UInt32.self, capacity: Self.levels)
  }

  func destroy() { free(bins) }

  @inline(__always)
  mutating func insert(_ block: Ref<Block>) {
    let bin = Self.bin(of: block.size)
    bins[bin].push(block)
    binBits[bin &>> 5] |= 1 &<< (bin & 31)
    levelBits |= 1 &<< (bin &>> 5)
  }

  @inline(__always)
  mutating func remove(_ block: Ref<Block>) {
    let bin = Self.bin(of: block.size)
    bins[bin].remove(block)
    guard bins[bin].first == nil else { return }
    binBits[bin &>> 5] &= ~(1 &<< (bin & 31))
    if binBits[bin &>> 5] == 0 { levelBits &= ~(1 &<< (bin &>> 5)) }
  }

  @inline(__always)
  func bestFit(_ size: Int) -> Ref<Block>? {
    let own = Self.bin(of: size)
    if let block = tightest(in: own, atLeast: size) { return block }
    guard let larger = firstBin(from: own &+ 1) else { return nil }
    return tightest(in: larger, atLeast: size)
  }

  /// One from the highest bin.
  var largest: Ref<Block>? {
    guard levelBits != 0 else { return nil }
    let level = 63 - levelBits.leadingZeroBitCount
    return bins[level << 5 | (31 - binBits[level].leadingZeroBitCount)].first
  }

  /// The blocks of at least `size` bytes, smallest bin first, though it gives up on a bin that
  /// starts with many smaller ones. The loop's body may remove the block that it was given.
  func blocks(atLeast size: Int = 32) -> Blocks {
    Blocks(index: self, size: size, nextBin: Self.bin(of: size))
  }

  struct Blocks: Sequence, IteratorProtocol {
    fileprivate let index: SizeIndex
    fileprivate let size: Int
    fileprivate var nextBin: Int
    fileprivate var inBin = LinkedList<Block>().makeIterator()

    mutating func next() -> Ref<Block>? {
      while true {
        for _ in 0..<4 * Tuning.binCandidates {
          guard let block = inBin.next() else { break }
          if block.size >= size { return block }
        }
        guard let bin = index.firstBin(from: nextBin) else { return nil }
        inBin = index.bins[bin].makeIterator()
        nextBin = bin + 1
      }
    }
  }

  /// Whether each block is in the bin for its size, and the bits agree with the bins.
  var isConsistent: Bool {
    (0..<Self.levels).allSatisfy { level in
      let isMarked = levelBits & (1 << level) != 0
      guard isMarked else { return binBits[level] == 0 }
      return binBits[level] != 0
        && (level * 32..<level * 32 + 32).allSatisfy { bin in
          (binBits[level] & (1 << (bin & 31)) != 0) == (bins[bin].first != nil)
            && bins[bin].allSatisfy { Self.bin(of: $0.size) == bin }
        }
    }
  }

  @inline(__always)
  private static func bin(of size: Int) -> Int {
    let level = size.log2
    return level &<< 5 | (size &>> (level &- 5)) & 31
  }

  @inline(__always)
  private func firstBin(from bin: Int) -> Int? {
    let level = bin &>> 5
    let inLevel = binBits[level] & (~0 &<< UInt32(truncatingIfNeeded: bin & 31))
    if inLevel != 0 { return level &<< 5 | inLevel.trailingZeroBitCount }
    let above = levelBits & (~1 &<< UInt64(truncatingIfNeeded: level))
    guard above != 0 else { return nil }
    return above.trailingZeroBitCount &<< 5
      | binBits[above.trailingZeroBitCount].trailingZeroBitCount
  }

  @inline(__always)
  private func tightest(in bin: Int, atLeast size: Int) -> Ref<Block>? {
    var (best, bestSize, remaining) = (Ref<Block>?.none, Int.max, Tuning.binCandidates)
    for block in bins[bin] {
      if block.size >= size && block.size < bestSize { (best, bestSize) = (block, block.size) }
      remaining &-= 1
      if remaining == 0 || bestSize == size { break }
    }
    return best
  }
}
