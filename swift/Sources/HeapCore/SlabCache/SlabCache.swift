import CSystem

/// Small blocks, on a device without a queue. Each thread takes a shard of its own, so that
/// threads share no lock and no cache line until the shards run out.
///
/// A method that takes the store or the ledger needs the allocator's lock, which comes before a
/// shard's. The others need none.
struct SlabCache: ~Copyable {
  enum Freed {
    /// It takes the allocator's lock to say more.
    case no
    case yes
    /// And the shard should be tidied.
    case untidily(Ref<Shard>)
  }

  /// A device without a queue has all its requests on stream 0. Pool 0's small arena there has
  /// blocks of other alignments, so slabs take another lane.
  static var stream: Stream { 1 }

  private static var count: Int { 64 }
  /// Keeps shards on cache lines of their own.
  private static var stride: Int {
    (Shard.headerSize + MemoryLayout<Shard>.size).roundedUp(to: 128)
  }

  let isInUse: Bool
  private let map: SlabMap?
  private let storage: UnsafeMutableRawPointer
  private let lists: UnsafeMutablePointer<LinkedList<Slab>>

  init(isWanted: Bool) {
    map = isWanted ? SlabMap() : nil
    isInUse = map != nil
    // Worked out now, since a fork during its first use would leave the child waiting for ever.
    _ = BiasedLock.canBias
    let count = isInUse ? Self.count : 0
    storage = .allocate(byteCount: count * Self.stride, alignment: 128)
    lists = .allocate(capacity: count * SizeClass.count)
    lists.initialize(repeating: LinkedList(), count: count * SizeClass.count)
    storage.initializeMemory(as: UInt.self, repeating: 0, count: count * Self.stride / 8)
    for index in 0..<count {
      (storage + index * Self.stride + Shard.headerSize)
        .initializeMemory(as: Shard.self, to: Shard(open: lists + index * SizeClass.count))
    }
  }

  /// `releaseEverything` comes first.
  deinit {
    for shard in all { shard.records.destroy() }
    map?.destroy()
    storage.deallocate()
    lists.deallocate()
  }

  // MARK: Without the allocator's lock

  /// 0 when the request needs that lock.
  @inline(__always)
  func allocate(_ size: Int) -> Address {
    let shard = own
    shard.lock.lock()
    defer { shard.lock.unlock() }
    return shard.isBypassed ? 0 : shard.take(size)
  }

  /// Frees the block if it is the calling thread's latest, and live.
  @inline(__always)
  func freeLatest(_ address: Address) -> Bool {
    guard isInUse else { return false }
    let shard = own
    guard address != 0, sys_load(shard.latestAddress) == address else { return false }
    shard.lock.lock()
    defer { shard.lock.unlock() }
    guard sys_load(shard.latestAddress) == address, shard.latest.requested > 0, !shard.isBypassed
    else { return false }
    shard.countFree(of: shard.latest.requested)
    shard.latest.requested = 0
    return true
  }

  @inline(__always)
  func free(_ address: Address) -> Freed {
    guard let (slab, slot) = lockSlot(at: address) else { return .no }
    let shard = slab.shard
    defer { shard.lock.unlock() }
    guard slab.slots[slot] < Slab.deferredFlag, !shard.isBypassed else { return .no }
    shard.countFree(of: Int(slab.slots[slot]))
    shard.putBack(slot, in: slab)
    return shard.needsTidying ? .untidily(shard) : .yes
  }

  /// The live slot at `address`.
  func slot(at address: Address) -> (extent: Extent, requested: Int)? {
    guard let (slab, slot) = lockSlot(at: address) else { return nil }
    defer { slab.shard.lock.unlock() }
    guard slab.slots[slot] < Slab.deferredFlag else { return nil }
    let start = slab.block.offset + Int(address - slab.base)
    return (slab.block.heap.extent(start..<start + Int(slab.slotSize)), Int(slab.slots[slot]))
  }

  /// While set, every request passes through the allocator's lock.
  func setBypass(_ isBypassed: Bool) {
    for shard in all { shard.lock.holding { shard.isBypassed = isBypassed } }
  }

  // MARK: Slabs

  /// Makes the block a slab of the calling thread's, and serves a request from it. Nil when the
  /// process is out of memory.
  func addSlab(_ block: Ref<Block>, for size: Int, _ store: inout BlockStore) -> Address? {
    let shard = own
    shard.lock.lock()
    defer { shard.lock.unlock() }
    guard let map, shard.addSlab(block, of: SizeClass(fitting: size), to: map) else {
      store.release(block)
      return nil
    }
    block.state = .slab
    return shard.take(size)
  }

  func releaseEmptySlabs(_ store: inout BlockStore) {
    for shard in all { releaseEmptySlabs(of: shard, beyond: -1, &store) }
  }

  func releaseOwnExcess(_ store: inout BlockStore) {
    releaseEmptySlabs(of: own, beyond: Shard.emptyBudget, &store)
  }

  func tidy(_ shard: Ref<Shard>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    shard.lock.holding { shard.handOverTally(to: &ledger) }
    releaseEmptySlabs(of: shard, beyond: -1, &store)
  }

  /// Returns the bytes requested, or nil if no slot at `address` is in the state for `ending`.
  @inline(never)
  func endSlot(at address: Address, _ ending: Ending, _ ledger: inout Ledger) -> Int? {
    guard let (slab, slot) = lockSlot(at: address) else { return nil }
    let (shard, word) = (slab.shard, slab.slots[slot])
    defer { shard.lock.unlock() }
    let flags = word & (Slab.freeFlag | Slab.deferredFlag)
    guard flags == (ending == .complete ? Slab.deferredFlag : 0) else { return nil }
    if ending != .complete { shard.countFree(of: Int(word)) }
    if ending == .freeLater {
      slab.slots[slot] |= Slab.deferredFlag
    } else {
      shard.putBack(slot, in: slab)
    }
    shard.handOverTally(to: &ledger)
    return Int(word - flags)
  }

  func releaseEverything(_ store: borrowing BlockStore) {
    for block in store.allBlocks where block.state == .slab {
      CSystem.free(map?[block.address]?.slots)
    }
  }

  // MARK: Counts

  /// With one thread, doing this before each other request keeps the peak exact.
  @inline(__always)
  func handOverOwnTally(to ledger: inout Ledger) {
    guard isInUse else { return }
    let shard = own
    shard.lock.holding { shard.handOverTally(to: &ledger) }
  }

  /// Holds every shard still until `resume`, with its slabs and the ledger up to date.
  func pause(_ ledger: inout Ledger) {
    for shard in all {
      shard.lock.lock()
      shard.forgetLatest()
    }
    // Shards that shrank go first, or memory that moved between threads would count twice.
    for shard in all where shard.tally.live < 0 { shard.handOverTally(to: &ledger) }
    for shard in all { shard.handOverTally(to: &ledger) }
  }

  func resume() { for shard in all { shard.lock.unlock() } }

  func resumeInChild() { for shard in all { shard.lock.reset() } }

  /// While paused: the live blocks that a block stands for, be that itself, its slots or none.
  func liveBlocks(in block: Ref<Block>) -> [(address: Address, requested: Int)] {
    if block.state == .slab { return map?[block.address]?.liveSlots ?? [] }
    return block.state == .live ? [(block.address, block.requested)] : []
  }

  /// While paused.
  func check(_ audit: inout Audit, _ store: borrowing BlockStore) {
    var emptyBytes = 0
    for block in store.allBlocks where block.state == .slab {
      let slab = map?[block.address]
      audit.expect(slab?.block == block, "slabs are in the map")
      slab?.check(&audit)
      if slab?.usedCount == 0 { emptyBytes += block.size }
    }
    audit.expect(emptyBytes == all.reduce(0) { $0 + $1.emptyBytes }, "empty slabs add up")
  }

  // MARK: Finding shards

  private var all: some Sequence<Ref<Shard>> {
    (0..<(isInUse ? Self.count : 0)).lazy.map { [storage] in Self.shard($0, in: storage) }
  }

  /// The calling thread's.
  @inline(__always)
  private var own: Ref<Shard> {
    let home = Int(truncatingIfNeeded: (sys_thread_identity() &* 0x9E37_79B9_7F4A_7C15) &>> 58)
    let shard = Self.shard(home, in: storage)
    return shard.lock.isOwn ? shard : search(from: home)
  }

  @inline(__always)
  private static func shard(_ index: Int, in storage: UnsafeMutableRawPointer) -> Ref<Shard> {
    let record = storage + index &* stride + Shard.headerSize
    return Ref(pointer: record.assumingMemoryBound(to: Shard.self))
  }

  /// Finds or adopts a shard near `home`, and shares that one if all are taken.
  @inline(never)
  private func search(from home: Int) -> Ref<Shard> {
    for step in 0..<6 {
      let candidate = Self.shard((home &+ step) & (Self.count &- 1), in: storage)
      if candidate.lock.adopt() { return candidate }
    }
    return Self.shard(home, in: storage)
  }

  /// The slab and slot at `address`, with its shard's lock held if it is found.
  @inline(__always)
  private func lockSlot(at address: Address) -> (slab: Ref<Slab>, slot: Int)? {
    guard let map, let slab = map[address] else { return nil }
    let shard = slab.shard
    shard.lock.lock()
    if sys_load(shard.latestAddress) == address { shard.forgetLatest() }
    // Only after a double free can the slab have gone in between.
    if map[address] == slab, let slot = slab.slot(at: address) { return (slab, slot) }
    shard.lock.unlock()
    return nil
  }

  private func releaseEmptySlabs(
    of shard: Ref<Shard>, beyond budget: Int, _ store: inout BlockStore
  ) {
    guard let map else { return }
    shard.lock.holding {
      if shard.emptyBytes > budget { shard.removeEmptySlabs(from: map) { store.release($0) } }
    }
  }
}
