import CSystem

/// Finds the slab at an address without a lock: a two-level radix tree over 48 bits.
/// It is changed only under both the allocator's lock and that of the slab's shard.
struct SlabMap {
  /// Slabs start and end on multiples of this.
  static var granule: Int { 4096 }
  private static var fanout: Int { 1 << 18 }

  private let root: UnsafeMutablePointer<UInt>

  init?() {
    guard let root = zeroed(UInt.self, count: Self.fanout) else { return nil }
    self.root = root
  }

  func destroy() {
    for index in 0..<Self.fanout where root[index] != 0 {
      free(UnsafeMutableRawPointer(bitPattern: root[index]))
    }
    free(root)
  }

  @inline(__always)
  subscript(address: Address) -> Ref<Slab>? {
    guard let entry = entry(for: address) else { return nil }
    return UnsafeMutablePointer<Slab>(bitPattern: sys_load(entry)).map(Ref.init(pointer:))
  }

  /// Makes sure that `set` can cover the range.
  func reserve(from start: Address, size: Int) -> Bool {
    let last = start + Address(size) - 1
    guard last >> 48 == 0 else { return false }
    for index in Int(start >> 30)...Int(last >> 30) where root[index] == 0 {
      guard let leaf = zeroed(UInt.self, count: Self.fanout) else { return false }
      sys_store(root + index, UInt(bitPattern: leaf))
    }
    return true
  }

  /// Points each granule in which one of the slab's slots starts at `value`.
  func set(_ slab: Ref<Slab>, to value: Ref<Slab>?) {
    let lastSlot = slab.base + UInt(slab.slotCount - 1) * slab.slotSize
    for address in stride(from: slab.base, through: lastSlot, by: Self.granule) {
      if let entry = entry(for: address) { sys_store(entry, UInt(bitPattern: value?.pointer)) }
    }
  }

  @inline(__always)
  private func entry(for address: Address) -> UnsafeMutablePointer<UInt>? {
    guard address &>> 48 == 0 else { return nil }
    let leaf = sys_load(root + Int(truncatingIfNeeded: address &>> 30))
    let index = Int(truncatingIfNeeded: address &>> 12) & (Self.fanout &- 1)
    return UnsafeMutablePointer<UInt>(bitPattern: leaf)?.advanced(by: index)
  }
}
