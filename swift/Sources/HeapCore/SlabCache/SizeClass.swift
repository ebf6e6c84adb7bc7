/// The sizes that slabs serve: steps of 64 bytes up to 1 KiB, then 16 to each power of two.
struct SizeClass {
  static var largest: Int { 256.kibibytes }
  static var count: Int { 144 }

  var index: Int

  @inline(__always)
  init(fitting size: Int) {
    let shift = max(((size &- 1) | 1024).log2 &- 4, 6)
    index = (shift &- 6) &<< 4 &+ (size &- 1) &>> shift
  }

  @inline(__always)
  var sizes: ClosedRange<Int> {
    let shift = max(index &>> 4 &+ 5, 6)
    let below = (index &- (shift &- 6) &<< 4) &<< shift
    return ClosedRange(uncheckedBounds: (below &+ 1, below &+ 1 &<< shift))
  }

  var slotSize: Int { sizes.upperBound }

  var slabSize: Int {
    (max(Tuning.slabBytes / slotSize, 1) * slotSize).roundedUp(to: SlabMap.granule)
  }
}
