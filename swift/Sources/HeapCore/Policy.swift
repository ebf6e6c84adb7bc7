/// The numbers that tell one way of managing heaps from another. The mechanism is the same.
public struct Policy: Sendable, Equatable {
  public enum Name: Sendable { case adaptive, mps }

  /// How large a new heap is, where heaps are held whole.
  enum HeapSizing {
    /// In step with what is held already.
    case geometric
    /// By the request's size alone, as PyTorch's MPS allocator does.
    case tiers
  }

  public var name: Name
  var heapSizing: HeapSizing
  /// Requests up to this size have heaps of their own, so that they never pin a large range.
  var largestSmallBlock = 1.mebibytes
  /// Large requests round up to this many sizes per power of two. 0 leaves them exact.
  var sizesPerDoubling: Int
  var usesSlabs: Bool
  /// Whether to commit page by page, where the device can.
  var commitsPages: Bool
  /// Whether empty heaps go back before each new one, or only past the low watermark.
  var purgesBeforeGrowing: Bool
  /// Whether to wait for the GPU instead, where the caller has opted in.
  var waitsBeforeGrowing: Bool
  /// Whether small empty heaps are traded for a large one, where heaps are held whole.
  var mergesEmptyHeaps: Bool
  /// As multiples of the device's size.
  var lowWatermark: Double?
  var highWatermark: Double?

  public static let adaptive = Policy(
    name: .adaptive, heapSizing: .geometric, sizesPerDoubling: 0, usesSlabs: true,
    commitsPages: true, purgesBeforeGrowing: true, waitsBeforeGrowing: true, mergesEmptyHeaps: true)

  /// The tiers, rounding and watermarks of PyTorch 2.16's MPS allocator. Unlike that, it allows the
  /// maximum buffer length itself, and merges idle buffers sooner.
  public static let mps = Policy(
    name: .mps, heapSizing: .tiers, sizesPerDoubling: 32, usesSlabs: false, commitsPages: false,
    purgesBeforeGrowing: false, waitsBeforeGrowing: false, mergesEmptyHeaps: false,
    lowWatermark: 1.4, highWatermark: 1.7)

  @inline(__always)
  func blockSize(for size: Int, alignment: Int) -> Int {
    let aligned = size.roundedUp(to: alignment)
    guard sizesPerDoubling > 0, size > largestSmallBlock else { return aligned }
    let rounded = aligned.roundedUp(to: max(alignment, (1 << size.log2) / sizesPerDoubling))
    // Rounding never takes a request into the next tier, whose heaps are far larger.
    return rounded == 10.mebibytes || rounded == 512.mebibytes ? aligned : rounded
  }

  /// The size that a whole heap for this block would ideally have. It `replacesOthers` when empty
  /// heaps have just been released for being too small.
  func heapSize(for request: Request, held: Int, isUnderPressure: Bool, replacesOthers: Bool) -> Int
  {
    let size = request.size
    switch heapSizing {
    case .tiers:
      if request.kind.isDedicated { return size.roundedUp(to: 2.mebibytes) }
      if size <= largestSmallBlock { return 8.mebibytes }
      if size < 10.mebibytes { return 32.mebibytes }
      if size < 512.mebibytes && !isUnderPressure { return 1.gibibytes }
      return size.roundedUp(to: 2.mebibytes)
    case .geometric:
      let small = Tuning.smallHeap
      if size <= largestSmallBlock {
        return max(small.least, min(held / small.divisor, small.most))
      }
      if isUnderPressure { return size }
      // Blocks come in runs of one size, so a whole number of them leaves no tail.
      let exact = size * max(1, held / Tuning.heapDivisor / size)
      return replacesOthers ? exact + exact / Tuning.regrowthDivisor : exact
    }
  }

  /// Whether a parked buffer is close enough to the request's size to serve it whole.
  func reuses(_ block: Ref<Block>, for request: Request, _ traits: DeviceTraits) -> Bool {
    let size = request.size
    let excess =
      switch heapSizing {
      // torch leaves a buffer whole if no request of its pool could use the rest.
      case .tiers: request.kind.isLarge ? largestSmallBlock - 1 : 0
      case .geometric: size / Tuning.reuseExcessDivisor
      }
    let unsplittable =
      traits.oneBlockPerHeap ? max(size / Tuning.plainExcessDivisor, traits.pageSize) : 0
    return block.size <= size + max(excess, unsplittable)
  }

  /// Whether it should serve whole where the other choice is a new peak. That takes in a tensor of
  /// twice the precision, whose buffer may itself have been a little too large.
  func reusesRatherThanGrows(_ block: Ref<Block>, for request: Request) -> Bool {
    block.size <= 2 * request.size + request.size / 8
  }

  /// Whether the request goes only in heaps made for such requests, as with torch's
  /// `mps_large_alloc_threshold_mb`.
  @inline(__always)
  func dedicates(_ size: Int, from threshold: Int?) -> Bool {
    heapSizing == .tiers && size > largestSmallBlock && size >= threshold ?? unlimited
  }

  /// Whether the block should keep out of a heap that is a large part of all that is held. When its
  /// giant came back, the block would leave it no room there, and the heap could not be released.
  func wouldPin(_ heap: Ref<Heap>, with request: Request, held: Int) -> Bool {
    heapSizing == .geometric && request.kind.isLarge && heap.held > held / Tuning.giantDivisor
      && request.size < heap.held / 3 * Tuning.giantsThirds
  }

  /// Whether a block is large enough that a poor place for it would show in the peak.
  func deservesBestPlace(_ size: Int, held: Int) -> Bool { size > held / Tuning.bestPlaceDivisor }

  /// How large a heap may be made from empty ones. A survivor would pin anything larger.
  func mergedHeapSize(held: Int) -> Int {
    mergesEmptyHeaps ? min(held / Tuning.giantDivisor, Tuning.largestMergedHeap) : 0
  }
}
