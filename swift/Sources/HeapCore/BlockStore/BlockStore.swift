import CSystem

/// Heaps and the blocks that tile them: where each is, which fits best, and which has an address.
/// It knows no device, and has no opinion on when to grow.
struct BlockStore: ~Copyable {
  private(set) var lanes = LinkedList<Lane>()
  private(set) var arenas = LinkedList<Arena>()
  /// The bytes of all blocks but unused ones.
  private(set) var used = 0
  private var records = RecordPool<Block>()
  /// Every block from when it is handed out until it is free again, apart from those in slabs.
  private var addresses = AddressTable<Block>()
  private let pageSize: Int

  init(pageSize: Int) { self.pageSize = pageSize }

  deinit {
    for arena in arenas {
      for heap in arena.heaps { Self.destroy(heap) }
      Self.destroy(arena)
    }
    for lane in lanes { Self.destroy(lane) }
    records.destroy()
    addresses.destroy()
  }

  /// The resident bytes that no request can have: blocks in use, and all of a private pool.
  var residentTaken: Int {
    var bytes = 0
    for arena in arenas where arena.backing == .resident {
      guard arena.isPrivate || arena.isSealed else {
        bytes += arena.used
        continue
      }
      for heap in arena.heaps where arena.isPrivate || !heap.isEmpty {
        bytes += heap.held - heap.spilledTail
      }
    }
    return bytes
  }

  // MARK: Blocks

  /// Makes sure that a new heap, a `claim` and a `register` have the records that they need.
  @inline(__always)
  mutating func reserveRecords() -> Bool { records.reserve(4) && addresses.reserve() }

  /// Makes part of a free block live. With a larger `span`, the rest of that is its headroom.
  @inline(__always)
  mutating func claim(_ free: Ref<Block>, at offset: Int, size: Int, span: Int = 0) -> Ref<Block> {
    let arena = free.arena
    let block = arena.carve(free, at: offset, size: size, records: &records)
    block.address = block.heap.memory.base &+ Address(truncatingIfNeeded: offset)
    used &+= size
    arena.used &+= size
    arena.lane.used &+= size
    if span > size { keepHeadroom(after: block, size: span - size) }
    return block
  }

  /// Undoes `claim`.
  @inline(__always)
  mutating func release(_ block: Ref<Block>) {
    let arena = block.arena
    used &-= block.size
    arena.used &-= block.size
    arena.lane.used &-= block.size
    if let after = block.after, after.state == .headroom { releaseHeadroom(after) }
    arena.coalesce(block, records: &records)
  }

  /// Frees the end of a live block.
  mutating func shorten(_ block: Ref<Block>, to size: Int) {
    release(block.arena.split(block, at: block.offset + size, records: &records))
  }

  /// Makes one live block of it and the claimed one after it.
  mutating func join(_ later: Ref<Block>, to block: Ref<Block>) {
    block.arena.absorb(later, into: block, records: &records)
  }

  @inline(never)
  private mutating func keepHeadroom(after block: Ref<Block>, size: Int) {
    guard let rest = block.after else { return }
    let headroom = block.arena.carve(rest, at: block.end, size: size, records: &records)
    headroom.state = .headroom
    block.arena.spare.add(headroom)
  }

  @inline(never)
  private mutating func releaseHeadroom(_ headroom: Ref<Block>) {
    headroom.arena.spare.remove(headroom)
    headroom.arena.coalesce(headroom, records: &records)
  }

  // MARK: Addresses

  var addressCount: Int { addresses.count }

  @inline(__always) subscript(address: Address) -> Ref<Block>? { addresses[address] }
  @inline(__always) mutating func register(_ block: Ref<Block>) { addresses.insert(block) }
  @inline(__always) mutating func unregister(_ block: Ref<Block>) { addresses.remove(block) }

  // MARK: Heaps

  // A key path in a lazy sequence would be built at run time.
  var allHeaps: some Sequence<Ref<Heap>> { arenas.lazy.flatMap { $0.heaps } }
  var allBlocks: some Sequence<Ref<Block>> { allHeaps.lazy.flatMap { $0.blocks } }

  /// Returns the heap's one free block, or nil when the process is out of memory.
  /// With `byPages`, none of it is held yet.
  mutating func addHeap(_ memory: DeviceHeap, to arena: Ref<Arena>, byPages: Bool) -> Ref<Block>? {
    let pages = byPages ? PageMap(heapSize: memory.size, pageSize: pageSize) : nil
    guard pages != nil || !byPages,
      let heap = Ref(making: Heap(memory: memory, arena: arena, pages: pages))
    else {
      pages?.destroy()
      return nil
    }
    let block = records.make(Block(heap: heap, offset: 0, size: memory.size))
    heap.firstBlock = block
    arena.heaps.push(heap)
    arena.list(block)
    if !byPages { mark(0..<memory.size, in: heap, held: true) }
    return block
  }

  /// The heap is empty.
  mutating func removeHeap(_ heap: Ref<Heap>) {
    if let block = heap.firstBlock {
      heap.arena.unlist(block)
      records.recycle(block)
    }
    heap.arena.lane.held -= heap.held
    heap.arena.heaps.remove(heap)
    Self.destroy(heap)
  }

  mutating func mark(_ pages: Range<Int>, in heap: Ref<Heap>, held: Bool) {
    heap.pointer.pointee.pages?.mark(pages, committed: held)
    heap.held += held ? pages.count : -pages.count
    heap.arena.lane.held += held ? pages.count : -pages.count
  }

  // MARK: Arenas

  @inline(__always)
  mutating func arena(for request: Request) -> Ref<Arena>? {
    lane(for: request)?.open[request.kind.index]
  }

  /// The same, made if need be. Nil when the process is out of memory.
  mutating func openArena(for request: Request) -> Ref<Arena>? {
    guard let lane = lane(for: request) ?? makeLane(for: request) else { return nil }
    if let arena = lane.open[request.kind.index] { return arena }
    let (free, idle, busy) = (SizeIndex(), SizeIndex(), SizeIndex())
    guard let free, let idle, let busy,
      let arena = Ref(
        making: Arena(
          lane: lane, kind: request.kind, pageSize: pageSize, free: free, idle: idle, busy: busy))
    else {
      free?.destroy()
      idle?.destroy()
      busy?.destroy()
      return nil
    }
    lane.open[request.kind.index] = arena
    lane.arenaCount += 1
    arenas.push(arena)
    return arena
  }

  mutating func seal(_ arena: Ref<Arena>) {
    if !arena.isSealed { arena.lane.open[arena.kind.index] = nil }
    arena.isSealed = true
  }

  /// Forgets arenas without heaps, and lanes without arenas: streams and pools come and go.
  mutating func dropEmptyArenas(beforeDropping: (Ref<Lane>) -> Void) {
    for arena in arenas where arena.heaps.first == nil {
      seal(arena)
      arena.lane.arenaCount -= 1
      arenas.remove(arena)
      Self.destroy(arena)
    }
    for lane in lanes where lane.arenaCount == 0 {
      beforeDropping(lane)
      lanes.remove(lane)
      Self.destroy(lane)
    }
  }

  /// Keeps the latest lane first, so that a run of requests on one stream finds it at once.
  @inline(__always)
  private mutating func lane(for request: Request) -> Ref<Lane>? {
    for lane in lanes where lane.stream == request.stream && lane.pool == request.pool {
      if lane.previous != nil {
        lanes.remove(lane)
        lanes.push(lane)
      }
      return lane
    }
    return nil
  }

  private mutating func makeLane(for request: Request) -> Ref<Lane>? {
    guard let open = zeroed(Ref<Arena>?.self, count: Arena.Kind.count) else { return nil }
    let lane = Ref(making: Lane(stream: request.stream, pool: request.pool, open: open))
    if let lane { lanes.push(lane) } else { free(open) }
    return lane
  }

  private static func destroy(_ heap: Ref<Heap>) {
    heap.pages?.destroy()
    heap.destroy()
  }

  private static func destroy(_ arena: Ref<Arena>) {
    arena.free.destroy()
    arena.idle.destroy()
    arena.busy.destroy()
    arena.destroy()
  }

  private static func destroy(_ lane: Ref<Lane>) {
    free(lane.open)
    lane.destroy()
  }
}
