import CSystem

/// The slabs of one thread, or of a few when there are many. All of it is under `lock`.
struct Shard {
  /// The slot that was handed out last. A temporary is mostly freed before the next is made, and
  /// then the slot goes back and forth here, while its slab goes on counting it as live.
  struct Latest {
    var slab: Ref<Slab>?
    var slot = 0
    var sizeClass = 0
    /// 0 once it is freed.
    var requested = 0
  }

  /// Past this many bytes of empty slabs, they go back to the allocator.
  static var emptyBudget: Int { 2.mebibytes }

  /// Before each shard lie its lock and `latestAddress`. Those are atomic, and so cannot be part
  /// of a struct that Swift changes with exclusive access.
  static var headerSize: Int { 64 }

  var latest = Latest()
  /// Set while every request must pass through the allocator's lock.
  var isBypassed = false
  /// Counts that the ledger has yet to take over.
  var tally = Ledger.Tally()
  /// For each size class, the slabs that have a free slot.
  var open: UnsafeMutablePointer<LinkedList<Slab>>
  var emptyBytes = 0
  /// Every empty slab, and some that are in use again. It spares a search through all of `open`.
  var emptied: Ref<Slab>?
  var records = RecordPool<Slab>()
}

extension Ref<Shard> {
  var lock: BiasedLock { BiasedLock(words: header + 1) }

  /// Of the latest slot, or 0. A free first looks at it without the lock.
  var latestAddress: UnsafeMutablePointer<Address> { header }

  private var header: UnsafeMutablePointer<UInt> {
    (UnsafeMutableRawPointer(pointer) - Shard.headerSize).assumingMemoryBound(to: UInt.self)
  }

  /// Whether it should hand over its counts and its empty slabs.
  var needsTidying: Bool {
    self.emptyBytes > Shard.emptyBudget || self.tally.live < -Shard.emptyBudget
  }

  /// 0 when no slab has room.
  @inline(__always)
  func take(_ size: Int) -> Address {
    let sizeClass = SizeClass(fitting: size).index
    let isReady = self.latest.requested == 0 && self.latest.sizeClass == sizeClass
    guard (isReady && self.latest.slab != nil) || takeSlot(of: sizeClass) else { return 0 }
    self.latest.requested = size
    self.tally.live &+= size
    self.tally.peakLive = max(self.tally.peakLive, self.tally.live)
    self.tally.allocations &+= 1
    self.tally.allocatedBytes &+= size
    return latestAddress.pointee
  }

  /// Brings the latest slot's slab up to date. It comes before any other use of that slot.
  @inline(__always)
  func forgetLatest() {
    guard let slab = self.latest.slab else { return }
    if self.latest.requested == 0 {
      putBack(self.latest.slot, in: slab)
    } else {
      slab.slots[self.latest.slot] = UInt32(truncatingIfNeeded: self.latest.requested)
    }
    self.latest.slab = nil
    sys_store(latestAddress, 0)
  }

  /// Makes a free slot the latest.
  @inline(never)
  private func takeSlot(of sizeClass: Int) -> Bool {
    forgetLatest()
    guard let slab = self.open[sizeClass].first else { return false }
    let slot = Int(slab.firstFree)
    slab.firstFree = slab.slots[slot] & ~Slab.freeFlag
    if slab.usedCount == 0 { self.emptyBytes &-= slab.size }
    slab.usedCount &+= 1
    if slab.isFull { self.open[sizeClass].remove(slab) }
    self.latest = Shard.Latest(slab: slab, slot: slot, sizeClass: sizeClass)
    sys_store(latestAddress, slab.base &+ UInt(truncatingIfNeeded: slot) &* slab.slotSize)
    return true
  }

  @inline(__always)
  func handOverTally(to ledger: inout Ledger) {
    guard self.tally.allocations | self.tally.frees != 0 else { return }
    ledger.add(self.tally)
    self.tally = Ledger.Tally()
  }

  @inline(__always)
  func countFree(of size: Int) {
    self.tally.live &-= size
    self.tally.frees &+= 1
  }

  @inline(__always)
  func putBack(_ slot: Int, in slab: Ref<Slab>) {
    if slab.isFull { self.open[slab.sizeClass].push(slab) }
    slab.slots[slot] = slab.firstFree | Slab.freeFlag
    slab.firstFree = UInt32(truncatingIfNeeded: slot)
    slab.usedCount &-= 1
    if slab.usedCount == 0 { countEmpty(slab) }
  }

  /// Divides a block into slots. False when the process is out of memory.
  func addSlab(_ block: Ref<Block>, of sizeClass: SizeClass, to map: SlabMap) -> Bool {
    let (base, count) = (block.extent.start, block.size / sizeClass.slotSize)
    guard pointer.pointee.records.reserve(1), map.reserve(from: base, size: block.size),
      let slots = zeroed(UInt32.self, count: count)
    else { return false }
    for slot in 0..<count { slots[slot] = UInt32(slot + 1) | Slab.freeFlag }
    let slab = pointer.pointee.records.make(
      Slab(
        shard: self, block: block, base: base, slots: slots, sizeClass: sizeClass.index,
        size: block.size, slotSize: UInt(sizeClass.slotSize),
        reciprocal: (1 << 40) / UInt(sizeClass.slotSize) + 1, slotCount: UInt32(count)))
    self.open[sizeClass.index].push(slab)
    countEmpty(slab)
    map.set(slab, to: slab)
    return true
  }

  /// Dissolves the empty slabs, and hands each one's block to `release`.
  func removeEmptySlabs(from map: SlabMap, release: (Ref<Block>) -> Void) {
    forgetLatest()
    while let slab = self.emptied {
      self.emptied = slab.nextEmptied
      slab.wasEmptied = false
      guard slab.usedCount == 0 else { continue }
      self.open[slab.sizeClass].remove(slab)
      self.emptyBytes -= slab.size
      map.set(slab, to: nil)
      free(slab.slots)
      release(slab.block)
      self.records.recycle(slab)
    }
  }

  @inline(__always)
  private func countEmpty(_ slab: Ref<Slab>) {
    self.emptyBytes &+= slab.size
    if slab.wasEmptied { return }
    slab.wasEmptied = true
    slab.nextEmptied = self.emptied
    self.emptied = slab
  }
}
