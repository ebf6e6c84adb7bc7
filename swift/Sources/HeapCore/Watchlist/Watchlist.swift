/// What an allocator keeps for its pager: the blocks that it watches, and their twins.
struct Watchlist {
  /// A copy of a live block in the other backing. It counts as cached.
  struct Twin {
    var block: Ref<Block>
    /// The stream that may still be writing it.
    var filler: Stream?
    /// Nil once somebody has taken it to wait for.
    var fence: Fence?
  }

  private var watched: Set<Address> = []
  private var twins: [Address: Twin] = [:]
  private var ended: [Address] = []
  private var mostLive = 0
  private(set) var hasMoved = false
  /// Since the first move.
  var operators = 0
  /// The store's, as of a recent operator.
  var stranded = 0

  @inline(__always) var isEmpty: Bool { watched.isEmpty }
  var twinned: [Address] { twins.keys.sorted() }

  func contains(_ address: Address) -> Bool { watched.contains(address) }

  subscript(twinOf address: Address) -> Twin? {
    get { twins[address] }
    set { twins[address] = newValue }
  }

  mutating func add(_ address: Address) {
    watched.insert(address)
    // So that a free never allocates.
    let needed = ended.count + watched.count
    if ended.capacity < needed { ended.reserveCapacity(2 * needed) }
  }

  mutating func noteMove(from old: Address, to new: Address) {
    watched.remove(old)
    watched.insert(new)
    hasMoved = true
  }

  mutating func noteEnd(at address: Address) {
    if watched.remove(address) != nil { ended.append(address) }
  }

  @inline(__always) mutating func note(live: Int) { mostLive = max(mostLive, live) }

  /// Since the last call.
  mutating func takeEnded() -> [Address] {
    defer { ended.removeAll(keepingCapacity: true) }
    return ended.map { $0 }
  }

  /// Since the last call.
  mutating func takeMostLive(now live: Int) -> Int {
    defer { mostLive = live }
    return max(mostLive, live)
  }

  func check(_ audit: inout Audit, _ store: borrowing BlockStore) {
    audit.expect(watched.allSatisfy { store[$0]?.state == .live }, "watched blocks are live")
    audit.expect(
      twins.count == store.allBlocks.count { $0.state == .twin }
        && twins.allSatisfy { watched.contains($0.key) && $0.value.block.state == .twin },
      "each twin is a watched block's")
  }
}

/// How an allocator reaches its pager, without its lock.
struct PagerLine {
  /// Asks for that many resident bytes. True if anything left.
  var makeRoom: (Int) -> Bool
  /// Asks for the room to be in one piece. True if anything moved.
  var clear: (Request) -> Bool
  var wake: () -> Void
  /// While the pager rests: the live bytes past which it is woken.
  var alarm: Int?
  /// Once blocks have begun to move, moving more is cheaper than a purge or a flush.
  var hasMadeRoom = false
}
