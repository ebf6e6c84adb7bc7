/// What has happened to a watched block.
public struct Change: Sendable {
  public var address: Address
  /// 0 if it was freed.
  public var size: Int
  public var isSpilled = false
  /// The bytes of all blocks in use but shadows, counting this one.
  public var used: Int
}

/// What an allocator keeps for its reclaimer: the blocks that it watches, and their copies.
struct Watchlist {
  /// A copy of a live block, to which the block can move. It counts as cached.
  struct Shadow {
    var block: Ref<Block>
    /// The end of the copy that fills it, until the block's own stream follows that.
    var filling: (fence: Fence, stream: Stream)?
  }

  private var watched = IntSet<Address>()
  private var shadows = IntMap<Address, Shadow>()
  /// For each block that has moved, the end of its latest copy.
  private var arrivals = IntMap<Address, Fence>()
  private var changes: [Change] = []
  private var mostLive = 0
  private(set) var shadowBytes = 0
  /// Live blocks have been moved or dropped, so the device stays full and its idle pages scatter.
  var isCrowded = false
  /// Every new large block is watched, and the reclaimer hears of its request first.
  var watchesAll = false
  /// It also hears of the next large request that rings one of these.
  var alarms: [Alarm.Purpose: Alarm] = [:]
  /// While blocks keep moving, moving more is cheaper than a purge or a flush.
  var hasMadeRoom = false

  @inline(__always) var isEmpty: Bool { watched.isEmpty }
  var shadowed: [Address] { shadows.keys.sorted() }
  var moved: [Address] { arrivals.keys }

  func contains(_ address: Address) -> Bool { watched.contains(address) }

  subscript(shadowOf address: Address) -> Shadow? {
    get { shadows[address] }
    set {
      if let old = shadows[address] { shadowBytes -= old.block.size }
      if let newValue { shadowBytes += newValue.block.size }
      shadows[address] = newValue
    }
  }

  mutating func add(_ address: Address) {
    watched.insert(address)
    // So that a free never allocates.
    let needed = changes.count + watched.count
    if changes.capacity < needed { changes.reserveCapacity(2 * needed) }
  }

  @inline(never)
  mutating func noteStart(of block: Ref<Block>, size: Int, used: Int) {
    changes.append(
      Change(
        address: block.address, size: size, isSpilled: block.arena.backing == .spill,
        used: used - shadowBytes))
    add(block.address)
  }

  mutating func noteMove(from old: Address, to new: Address, after arrival: Fence?) {
    watched.remove(old)
    watched.insert(new)
    arrivals[new] = arrival
    isCrowded = true
  }

  mutating func noteEnd(at address: Address, used: Int) {
    guard watched.remove(address) else { return }
    changes.append(Change(address: address, size: 0, used: used - shadowBytes))
  }

  @inline(__always) mutating func note(live: Int) { mostLive = max(mostLive, live) }

  mutating func takeArrival(of address: Address) -> Fence? { arrivals.removeValue(forKey: address) }

  /// Since the last call.
  mutating func takeChanges() -> [Change] {
    guard !changes.isEmpty else { return [] }
    defer { changes.removeAll(keepingCapacity: true) }
    return changes.map { $0 }
  }

  /// Since the last call.
  mutating func takeMostLive(now live: Int) -> Int {
    defer { mostLive = live }
    return max(mostLive, live)
  }

  func check(_ audit: inout Audit, _ store: borrowing BlockStore) {
    audit.expect(watched.all.allSatisfy { store[$0]?.state == .live }, "watched blocks are live")
    audit.expect(
      shadows.count == store.allBlocks.count { $0.state == .shadow }
        && shadows.allSatisfy { watched.contains($0.key) && $0.value.block.state == .shadow },
      "each shadow is a watched block's")
    audit.expect(moved.allSatisfy(watched.contains), "each arrival is a watched block's")
  }
}
