/// Takes the unused bytes of pages that cannot go back whole, and gives their RAM back.
struct Gaps {
  private let device: any DemandPaging
  private let heap: Ref<Heap>
  private let pageSize: Int
  private let grain: Int
  /// The gap so far, which the next bytes may continue.
  private var open = 0..<0
  /// The page so far, and a bit for each of its small pages that is unused.
  private var page = 0
  private var unused = SIMD8<UInt64>()

  init(in heap: Ref<Heap>, on device: any DemandPaging) {
    (self.device, self.heap) = (device, heap)
    (pageSize, grain) = (heap.arena.pageSize, device.smallPageSize)
  }

  /// Committed bytes with dead contents, in the order of their offsets.
  mutating func add(_ bytes: Range<Int>, _ ledger: inout Ledger) {
    if bytes.lowerBound != open.upperBound { closeGap(&ledger) }
    open = (open.isEmpty ? bytes.lowerBound : open.lowerBound)..<bytes.upperBound
  }

  mutating func finish(_ ledger: inout Ledger) {
    closeGap(&ledger)
    closePage(&ledger)
  }

  private mutating func closeGap(_ ledger: inout Ledger) {
    let (start, end) = (
      open.lowerBound.roundedUp(to: grain), open.upperBound.roundedDown(to: grain)
    )
    open = 0..<0
    for offset in stride(from: start, to: end, by: grain) {
      if offset >= page + pageSize {
        closePage(&ledger)
        page = offset.roundedDown(to: pageSize)
      }
      let index = (offset - page) / grain
      unused[index >> 6] |= 1 << (index & 63)
    }
  }

  private mutating func closePage(_ ledger: inout Ledger) {
    defer { unused = SIMD8() }
    let worthwhile = pageSize / Tuning.worthwhileGapDivisor
    guard Int(unused.nonzeroBitCount.wrappedSum()) * grain >= worthwhile else { return }
    var touched = 0
    forEachGap { if touched < worthwhile { touched += device.touchedBytes(in: $0) } }
    guard touched >= worthwhile else { return }
    // Otherwise the system would soon make the page whole again.
    device.setSmall(true, pages: heap.extent(page..<page + pageSize))
    ledger.countDeviceCall()
    forEachGap { device.discard($0) }
  }

  private func forEachGap(_ body: (Extent) -> Void) {
    let count = pageSize / grain
    var start = 0
    for index in 0...count where index == count || unused[index >> 6] >> (index & 63) & 1 == 0 {
      if start < index { body(heap.extent(page + start * grain..<page + index * grain)) }
      start = index + 1
    }
  }
}
