/// A block divided into equal slots, for requests too small to be worth the allocator's lock.
struct Slab: Linked {
  /// A live slot's word is the bytes requested. These flags mark the others.
  static var freeFlag: UInt32 { 1 << 31 }
  static var deferredFlag: UInt32 { 1 << 30 }

  var previous: Ref<Slab>?
  var next: Ref<Slab>?
  /// The same for every slab that ever uses this record, so it may be read without a lock.
  var shard: Ref<Shard>
  var block: Ref<Block>
  var base: Address
  /// A word for each slot. A free slot's holds the index of the next free one.
  var slots: UnsafeMutablePointer<UInt32>
  var sizeClass: Int
  var size: Int
  var slotSize: UInt
  /// Multiplying by this divides by `slotSize`, in units of 2^-40.
  var reciprocal: UInt
  var slotCount: UInt32
  /// `slotCount` when the slab is full.
  var firstFree: UInt32 = 0
  var usedCount: UInt32 = 0
  /// Whether it is on its shard's `emptied` list, and what follows it there.
  var wasEmptied = false
  var nextEmptied: Ref<Slab>?
}

extension Ref<Slab> {
  var isFull: Bool { self.usedCount == self.slotCount }

  /// The slot that starts at `address`, if one does.
  @inline(__always)
  func slot(at address: Address) -> Int? {
    let slot = ((address &- self.base) &* self.reciprocal) &>> 40
    guard slot < self.slotCount, self.base &+ slot &* self.slotSize == address else { return nil }
    return Int(truncatingIfNeeded: slot)
  }

  var liveSlots: [(address: Address, requested: Int)] {
    (0..<Int(self.slotCount)).filter { self.slots[$0] < Slab.deferredFlag }
      .map { (self.base + UInt($0) * self.slotSize, Int(self.slots[$0])) }
  }

  func check(_ audit: inout Audit) {
    let words = UnsafeBufferPointer(start: self.slots, count: Int(self.slotCount))
    let taken = words.filter { $0 & Slab.freeFlag == 0 }
    for word in taken {
      let requested = Int(word & ~Slab.deferredFlag)
      if word < Slab.deferredFlag { audit.live += requested } else { audit.inFlight += requested }
      audit.expect(requested <= self.slotSize, "slots hold what was asked")
    }
    var (slot, chained) = (Int(self.firstFree), 0)
    while slot < words.count && chained <= words.count {
      (slot, chained) = (Int(words[slot] & ~Slab.freeFlag), chained + 1)
    }
    audit.expect(taken.count == self.usedCount, "a slab's slots add up")
    audit.expect(chained == words.count - taken.count, "a slab's free slots are chained")
  }
}
