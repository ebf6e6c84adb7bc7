import CSystem

protocol Addressed { var address: Address { get } }

extension Block: Addressed {}

/// Finds a block's record by its address: open addressing, at most half full.
struct AddressTable<Record: Addressed> {
  private struct Entry {
    var address: Address
    var block: Ref<Record>?
  }

  private var entries = UnsafeMutablePointer<Entry>?.none
  private var mask = 0
  private(set) var count = 0

  func destroy() { free(entries) }

  /// Makes sure that the next `insert` has room.
  @inline(__always)
  mutating func reserve() -> Bool { count &* 2 < mask || grow() }

  @inline(__always)
  subscript(address: Address) -> Ref<Record>? {
    guard let entries else { return nil }
    return entries[slot(for: address, in: entries)].block
  }

  @inline(__always)
  mutating func insert(_ block: Ref<Record>) {
    let entries = entries.unsafelyUnwrapped
    entries[slot(for: block.pointer.pointee.address, in: entries)] = Entry(
      address: block.pointer.pointee.address, block: block)
    count &+= 1
  }

  /// Shifts later entries back over the gap, so that no tombstones build up.
  @inline(__always)
  mutating func remove(_ block: Ref<Record>) {
    let entries = entries.unsafelyUnwrapped
    var gap = slot(for: block.pointer.pointee.address, in: entries)
    var probe = (gap &+ 1) & mask
    while entries[probe].block != nil {
      if (probe &- home(of: entries[probe].address)) & mask >= (probe &- gap) & mask {
        entries[gap] = entries[probe]
        gap = probe
      }
      probe = (probe &+ 1) & mask
    }
    entries[gap].block = nil
    count &-= 1
  }

  @inline(__always)
  private func home(of address: Address) -> Int {
    let mixed = address &* 0x9E37_79B9_7F4A_7C15
    return Int(truncatingIfNeeded: mixed &>> mask.leadingZeroBitCount)
  }

  @inline(__always)
  private func slot(for address: Address, in entries: UnsafeMutablePointer<Entry>) -> Int {
    var slot = home(of: address)
    while entries[slot].block != nil && entries[slot].address != address {
      slot = (slot &+ 1) & mask
    }
    return slot
  }

  @inline(never)
  private mutating func grow() -> Bool {
    let (old, capacity) = (self, max(256, (mask + 1) * 2))
    guard let larger = zeroed(Entry.self, count: capacity) else { return false }
    (entries, mask, count) = (larger, capacity - 1, 0)
    if let oldEntries = old.entries {
      for slot in 0...old.mask { if let block = oldEntries[slot].block { insert(block) } }
    }
    old.destroy()
    return true
  }
}
