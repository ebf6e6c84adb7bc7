/// The block that a thread was given last. A temporary is mostly freed before the next is made,
/// and then the block goes back and forth here, while its slab or the store counts it as live.
struct Latest {
  /// 0 when there is none.
  private(set) var address: Address = 0
  /// 0 while it is freed.
  private(set) var requested = 0
  /// The sizes that it serves.
  private var smallest: UInt = 0
  private var sizeCount: UInt = 0

  init() {}

  init(at address: Address, serving sizes: ClosedRange<Int>, requested: Int) {
    (self.address, self.requested) = (address, requested)
    smallest = UInt(truncatingIfNeeded: sizes.lowerBound)
    sizeCount = UInt(truncatingIfNeeded: sizes.upperBound &- sizes.lowerBound &+ 1)
  }

  /// 0 unless it is freed and of the right size.
  @inline(__always)
  mutating func take(_ size: UInt, _ tally: inout Ledger.Tally) -> Address {
    guard requested == 0, size &- smallest < sizeCount else { return 0 }
    requested = Int(truncatingIfNeeded: size)
    tally.countAllocation(of: requested)
    return address
  }

  @inline(__always)
  mutating func free(_ freed: Address, _ tally: inout Ledger.Tally) -> Bool {
    guard freed == address, requested != 0 else { return false }
    tally.countFree(of: requested)
    requested = 0
    return true
  }
}
