import HeapCore

/// Where each watched block is, and the moves that are under way.
///
/// It counts in the program's order, and never asks whether a move has ended. So a loop makes the
/// same requests each time round, and finds its pages where it left them.
struct Residency {
  struct Entry {
    enum Place: Equatable {
      case resident
      case leaving(Fence, since: Int)
      case offloaded
      case arriving(Fence)
    }

    var address: Address
    var size: Int
    /// The ways in which it may leave.
    var methods: MethodSet
    /// The way by which it last left.
    var method: MethodID = 0
    var stream: Stream = 0
    var place = Place.resident
    /// That method still has its contents.
    var isClean = false

    var isMovable: Bool { !methods.isEmpty }
    var isLeaving: Bool { if case .leaving = place { true } else { false } }
    var isArriving: Bool { if case .arriving = place { true } else { false } }
    /// It is offloaded, and can come back.
    var isMissing: Bool { isMovable && place == .offloaded }
  }

  private(set) var entries = IntMap<BlockID, Entry>()
  /// Of blocks that can come back.
  private(set) var offloadedBytes = 0
  private(set) var leavingBytes = 0
  /// Of blocks that can move, wherever they are.
  private(set) var movableBytes = 0
  /// Of blocks that take room at the far end: those that are there, and those with copies.
  private(set) var farBytes = 0
  /// The resident blocks that have copies.
  private(set) var copied = IntSet<BlockID>()
  private var blocks = IntMap<Address, BlockID>()
  private var nextBlock = 0
  /// Oldest first. Some have been called off since.
  private var departures: ArraySlice<(block: BlockID, since: Int)> = []
  /// Blocks whose copies have become worthless, as they were then.
  private var outdated: [Entry] = []

  func block(at address: Address) -> BlockID? { blocks[address] }

  mutating func add(_ entry: Entry) -> BlockID {
    nextBlock += 1
    change(nextBlock) { $0 = entry }
    return nextBlock
  }

  mutating func remove(_ block: BlockID) { change(block) { $0 = nil } }

  /// Since the last call.
  mutating func takeOutdated() -> [Entry] { outdated.isEmpty ? [] : exchange(&outdated, with: []) }

  /// Calls off any move, too.
  mutating func noteWrite(to block: BlockID) {
    guard let entry = entries[block], entry.isClean || entry.place != .resident else { return }
    outdated.append(entry)
    change(block) {
      if entry.isLeaving { $0?.place = .resident }
      if entry.isArriving { $0?.place = .offloaded }
      $0?.isClean = false
    }
  }

  /// A fault has brought it in, or it is needed before it has gone.
  mutating func markResident(_ block: BlockID) { change(block) { $0?.place = .resident } }

  mutating func setMethods(of block: BlockID, to methods: MethodSet) {
    guard let entry = entries[block], entry.methods != methods else { return }
    if !methods.contains(method: entry.method) { noteWrite(to: block) }
    change(block) { $0?.methods = methods }
  }

  mutating func noteDeparture(of block: BlockID, by method: MethodID, _ fence: Fence, now: Int) {
    if entries[block]?.method != method { noteWrite(to: block) }
    departures.append((block, now))
    change(block) {
      $0?.place = .leaving(fence, since: now)
      $0?.method = method
      $0?.isClean = true
    }
  }

  mutating func noteFetch(of block: BlockID, _ fence: Fence) {
    change(block) { $0?.place = .arriving(fence) }
  }

  mutating func noteEndOfMove(of block: BlockID, at address: Address) {
    guard let entry = entries[block] else { return }
    change(block) {
      $0?.address = address
      if entry.isLeaving { $0?.place = .offloaded }
      if entry.isArriving { $0?.place = .resident }
      $0?.isClean = entry.isLeaving || entry.isArriving
    }
  }

  /// The oldest, if it began by that time.
  mutating func oldestDeparture(begunBy time: Int = .max) -> BlockID? {
    while let (block, since) = departures.first {
      if case .leaving(_, since) = entries[block]?.place { return since <= time ? block : nil }
      departures.removeFirst()
    }
    return nil
  }

  private mutating func change(_ block: BlockID, _ body: (inout Entry?) -> Void) {
    let old = entries[block]
    var new = old
    body(&new)
    entries[block] = new
    count(old, -1)
    count(new, 1)
    if new?.isClean == true && new?.place == .resident {
      copied.insert(block)
    } else if old?.isClean == true {
      copied.remove(block)
    }
    guard old?.address != new?.address else { return }
    if let old { blocks[old.address] = nil }
    if let new { blocks[new.address] = block }
  }

  private mutating func count(_ entry: Entry?, _ sign: Int) {
    guard let entry, entry.isMovable else { return }
    movableBytes += sign * entry.size
    if entry.isClean || entry.place != .resident { farBytes += sign * entry.size }
    if entry.place == .offloaded { offloadedBytes += sign * entry.size }
    if entry.isLeaving { leavingBytes += sign * entry.size }
  }
}
