import CSystem

/// The part of the slab cache that needs no lock of the allocator's. Each thread takes a shard of
/// its own, so that threads share no lock and no cache line until the shards run out.
struct Shards {
  enum Freed {
    /// It takes the allocator's lock to say more.
    case no
    case yes
    /// And the shard should be tidied.
    case untidily(Ref<Shard>)
  }

  private static var count: Int { 64 }
  /// Keeps shards on cache lines of their own.
  private static var stride: Int {
    (Shard.headerSize + MemoryLayout<Shard>.size).roundedUp(to: 128)
  }

  let isInUse: Bool
  let map: SlabMap?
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

  func destroy() {
    for shard in all { shard.records.destroy() }
    map?.destroy()
    storage.deallocate()
    lists.deallocate()
  }

  /// The shortest path, which makes no call. 0 sends the request to `allocate`.
  @inline(__always)
  func takeLatest(_ size: UInt) -> Address {
    guard isInUse, let shard = adopted, shard.lock.enterByBias() else { return 0 }
    defer { shard.lock.leaveByBias() }
    return shard.takeLatest(size)
  }

  /// The same for a free. False sends it to `free`.
  @inline(__always)
  func freeLatest(_ address: Address) -> Bool {
    guard isInUse, let shard = adopted, shard.lock.enterByBias() else { return false }
    defer { shard.lock.leaveByBias() }
    return shard.freeLatest(address)
  }

  /// 0 when the request needs that lock.
  @inline(__always)
  func allocate(_ size: UInt) -> Address {
    let shard = own
    shard.lock.lock()
    defer { shard.lock.unlock() }
    let address = shard.takeLatest(size)
    guard address == 0, size &- 1 < SizeClass.largest, !shard.isBypassed else { return address }
    return shard.takeSlot(for: Int(truncatingIfNeeded: size))
  }

  @inline(__always)
  func free(_ address: Address) -> Freed {
    guard let map else { return .no }
    guard let slab = map[address] else {
      let shard = own
      return shard.lock.holding { shard.freeLatest(address) } ? .yes : .no
    }
    let shard = slab.shard
    shard.lock.lock()
    defer { shard.lock.unlock() }
    // Only its own thread will want the latest slot again.
    if shard.lock.isOwn && shard.freeLatest(address) { return .yes }
    guard let slot = slot(at: address, in: slab, of: shard) else { return .no }
    guard slab.slots[slot] < Slab.deferredFlag, !shard.isBypassed else { return .no }
    shard.tally.countFree(of: Int(slab.slots[slot]))
    shard.putBack(slot, in: slab)
    return shard.needsTidying ? .untidily(shard) : .yes
  }

  var all: some Sequence<Ref<Shard>> {
    (0..<(isInUse ? Self.count : 0)).lazy.map { [storage] in Self.shard($0, in: storage) }
  }

  /// The calling thread's.
  @inline(__always)
  var own: Ref<Shard> { adopted ?? adopt() }

  @inline(__always)
  private var adopted: Ref<Shard>? {
    let home = Self.home
    if nearby(home).lock.isOwn { return nearby(home) }
    for step in 1..<Tuning.shardProbes where nearby(home &+ step).lock.isOwn {
      return nearby(home &+ step)
    }
    return nil
  }

  @inline(__always)
  private func nearby(_ index: Int) -> Ref<Shard> {
    Self.shard(index & (Self.count &- 1), in: storage)
  }

  /// Where the calling thread's shard is, unless another thread came first.
  @inline(__always)
  private static var home: Int {
    Int(truncatingIfNeeded: (sys_thread_identity() &* 0x9E37_79B9_7F4A_7C15) &>> 58)
  }

  @inline(__always)
  private static func shard(_ index: Int, in storage: UnsafeMutableRawPointer) -> Ref<Shard> {
    let record = storage + index &* stride + Shard.headerSize
    return Ref(pointer: record.assumingMemoryBound(to: Shard.self))
  }

  /// Adopts a shard near home, and shares that one if all are taken.
  @inline(never)
  private func adopt() -> Ref<Shard> {
    let home = Self.home
    for step in 0..<Tuning.shardProbes where nearby(home &+ step).lock.adopt() {
      return nearby(home &+ step)
    }
    return nearby(home)
  }

  /// The slab and slot at `address`, with its shard's lock held if it is found.
  @inline(__always)
  func lockSlot(at address: Address) -> (slab: Ref<Slab>, slot: Int)? {
    guard let map, let slab = map[address] else { return nil }
    let shard = slab.shard
    shard.lock.lock()
    if let slot = slot(at: address, in: slab, of: shard) { return (slab, slot) }
    shard.lock.unlock()
    return nil
  }

  /// With the shard's lock held.
  @inline(__always)
  private func slot(at address: Address, in slab: Ref<Slab>, of shard: Ref<Shard>) -> Int? {
    if shard.slot.address == address { shard.forgetLatestSlot() }
    // Only after a double free can the slab have gone since it was looked up.
    return map?[address] == slab ? slab.slot(at: address) : nil
  }
}
