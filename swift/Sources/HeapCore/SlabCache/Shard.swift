import CSystem

/// The slabs of one thread, or of a few when there are many. All of it is under `lock`.
struct Shard {
  /// Before each shard lies its lock. That is atomic, and so cannot be part of a struct that Swift
  /// changes with exclusive access.
  static var headerSize: Int { BiasedLock.size }

  /// The latest small block, and where it is from.
  var slot = Latest()
  var slotOrigin: (slab: Ref<Slab>, index: Int)?
  /// The latest large block, which is on loan from the store.
  var loan = Latest()
  var loanOrigin: Ref<Block>?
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
  var lock: BiasedLock {
    let header = UnsafeMutableRawPointer(pointer) - Shard.headerSize
    return BiasedLock(words: header.assumingMemoryBound(to: UInt.self))
  }

  /// Whether it should hand over its counts and its empty slabs.
  var needsTidying: Bool {
    self.emptyBytes > Tuning.emptySlabBytes || self.tally.live < -Tuning.emptySlabBytes
  }

  /// 0 unless one of the latest blocks serves.
  @inline(__always)
  func takeLatest(_ size: UInt) -> Address {
    if size > SizeClass.largest { return pointer.pointee.loan.take(size, &pointer.pointee.tally) }
    return pointer.pointee.slot.take(size, &pointer.pointee.tally)
  }

  @inline(__always)
  func freeLatest(_ address: Address) -> Bool {
    pointer.pointee.slot.free(address, &pointer.pointee.tally)
      || pointer.pointee.loan.free(address, &pointer.pointee.tally)
  }

  /// Takes a free slot, which becomes the latest. 0 when no slab has room.
  @inline(__always)
  func takeSlot(for size: Int) -> Address {
    forgetLatestSlot()
    let sizeClass = SizeClass(fitting: size)
    guard let slab = self.open[sizeClass.index].first else { return 0 }
    let slot = Int(slab.firstFree)
    slab.firstFree = slab.slots[slot] & ~Slab.freeFlag
    if slab.usedCount == 0 { self.emptyBytes &-= slab.size }
    slab.usedCount &+= 1
    if slab.isFull { self.open[sizeClass.index].remove(slab) }
    let address = slab.base &+ UInt(truncatingIfNeeded: slot) &* slab.slotSize
    self.slot = Latest(at: address, serving: sizeClass.sizes, requested: size)
    self.slotOrigin = (slab, slot)
    self.tally.countAllocation(of: size)
    return address
  }

  /// Brings the latest slot's slab up to date. It comes before any other use of that slot.
  @inline(__always)
  func forgetLatestSlot() {
    guard let (slab, index) = self.slotOrigin else { return }
    if self.slot.requested == 0 {
      putBack(index, in: slab)
    } else {
      slab.slots[index] = UInt32(truncatingIfNeeded: self.slot.requested)
    }
    (self.slot, self.slotOrigin) = (Latest(), nil)
  }

  /// Leaves the block that was on loan live or free in the store, whichever it is.
  @inline(__always)
  func returnLoan(to store: inout BlockStore) {
    guard let block = self.loanOrigin else { return }
    (block.requested, block.borrower) = (self.loan.requested, nil)
    (self.loan, self.loanOrigin) = (Latest(), nil)
    guard block.requested == 0 else { return }
    store.unregister(block)
    store.release(block)
  }

  @inline(__always)
  func handOverTally(to ledger: inout Ledger) {
    guard self.tally.allocations | self.tally.frees != 0 else { return }
    ledger.add(self.tally)
    self.tally = Ledger.Tally()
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
    forgetLatestSlot()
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
