/// Where each watched block is, and the moves that are under way.
///
/// It counts in the program's order, and never asks whether a move has ended. So a loop makes the
/// same requests each time round, and finds its pages where it left them.
struct Residence {
  struct Entry {
    enum Place: Equatable {
      case near
      case leaving(Fence, since: Int)
      case away
      case arriving(Fence)
    }

    var address: Address
    var size: Int
    var isMovable: Bool
    var place = Place.near
    /// The far side has its contents.
    var isClean = false

    var isLeaving: Bool { if case .leaving = place { true } else { false } }
    var isArriving: Bool { if case .arriving = place { true } else { false } }
  }

  let mover: any Mover
  private(set) var entries: [BlockID: Entry] = [:]
  /// Of blocks that can come back.
  private(set) var awayBytes = 0
  private(set) var leavingBytes = 0
  private var blocks: [Address: BlockID] = [:]
  private var nextBlock = 0
  /// Oldest first. Some have been called off since.
  private var departures: ArraySlice<(block: BlockID, since: Int)> = []

  init(mover: any Mover) { self.mover = mover }

  func block(at address: Address) -> BlockID? { blocks[address] }

  mutating func add(_ entry: Entry) -> BlockID {
    nextBlock += 1
    change(nextBlock) { $0 = entry }
    return nextBlock
  }

  mutating func remove(_ block: BlockID) { change(block) { $0 = nil } }

  mutating func noteWrite(to block: BlockID) {
    guard let entry = entries[block], entry.isClean || entry.place != .near else { return }
    mover.abandon(entry)
    callOff(block)
    entries[block]?.isClean = false
  }

  /// A kernel has brought it in, or it is needed before it has gone.
  mutating func keepNear(_ block: BlockID) {
    let isAdvisory = mover.isAdvisory
    change(block) { if isAdvisory || $0?.isLeaving == true { $0?.place = .near } }
  }

  mutating func setMovable(_ block: BlockID, _ isMovable: Bool) {
    guard entries[block]?.isMovable == !isMovable else { return }
    noteWrite(to: block)
    change(block) { $0?.isMovable = isMovable }
  }

  /// False if it is not on its way out afterwards.
  @discardableResult
  mutating func evict(_ block: BlockID, now: Int) -> Bool {
    finishArrival(of: block)
    guard let entry = entries[block], entry.isMovable, entry.place == .near else { return false }
    switch mover.start(.eviction, entry, canWait: false) {
    case .refused(let refusal):
      note(refusal, of: block)
      return false
    case .ready:
      return finish(0, of: block, at: .away)
    case .started(let fence):
      departures.append((block, now))
      change(block) {
        $0?.place = .leaving(fence, since: now)
        $0?.isClean = true
      }
      return true
    }
  }

  /// False if it is not on its way in afterwards.
  @discardableResult
  mutating func fetch(_ block: BlockID, canWait: Bool = false) -> Bool {
    guard let entry = entries[block], entry.isMovable, entry.place == .away else { return false }
    switch mover.start(.fetch, entry, canWait: canWait) {
    case .refused(let refusal):
      note(refusal, of: block)
      return false
    case .ready: change(block) { $0?.place = .arriving(0) }
    case .started(let fence): change(block) { $0?.place = .arriving(fence) }
    }
    return true
  }

  mutating func finishArrival(of block: BlockID) {
    guard case .arriving(let fence) = entries[block]?.place else { return }
    finish(fence, of: block, at: .near)
  }

  /// True if it gave any near block another place.
  mutating func clear(for request: Request, sparing inputs: Set<BlockID>) -> Bool {
    let addresses = mover.startClearing(for: request) { [blocks, entries] in
      guard let block = blocks[$0], let entry = entries[block] else { return false }
      return entry.isMovable && entry.place == .near && !inputs.contains(block)
    }
    for block in addresses.compactMap({ blocks[$0] }) {
      // A refusal then drops the copy.
      entries[block]?.isClean = true
      finish(0, of: block, at: .near)
      entries[block]?.isClean = false
    }
    return !addresses.isEmpty
  }

  /// Waits for the oldest departure, if it began by that time. False if there is none.
  mutating func finishDeparture(begunBy time: Int = .max) -> Bool {
    while let (block, since) = departures.first {
      guard case .leaving(let fence, since) = entries[block]?.place else {
        departures.removeFirst()
        continue
      }
      guard since <= time else { return false }
      departures.removeFirst()
      finish(fence, of: block, at: .away)
      return true
    }
    return false
  }

  @discardableResult
  private mutating func finish(_ fence: Fence, of block: BlockID, at place: Entry.Place) -> Bool {
    guard let entry = entries[block] else { return false }
    switch mover.finish(fence, of: entry) {
    case .refused(let refusal):
      noteWrite(to: block)
      note(refusal, of: block)
      return false
    case .at(let address):
      change(block) {
        $0 = Entry(address: address, size: entry.size, isMovable: true, place: place, isClean: true)
      }
      return true
    }
  }

  private mutating func note(_ refusal: Refusal, of block: BlockID) {
    if refusal == .forGood { setMovable(block, false) }
  }

  private mutating func callOff(_ block: BlockID) {
    change(block) {
      if $0?.isLeaving == true { $0?.place = .near }
      if $0?.isArriving == true { $0?.place = .away }
    }
  }

  private mutating func change(_ block: BlockID, _ body: (inout Entry?) -> Void) {
    let old = entries[block]
    var new = old
    body(&new)
    entries[block] = new
    count(old, -1)
    count(new, 1)
    guard old?.address != new?.address else { return }
    // A block that was freed a moment ago may have had the same address.
    if let old, blocks[old.address] == block { blocks[old.address] = nil }
    if let new { blocks[new.address] = block }
  }

  private mutating func count(_ entry: Entry?, _ sign: Int) {
    guard let entry, entry.isMovable else { return }
    if entry.place == .away { awayBytes += sign * entry.size }
    if entry.isLeaving { leavingBytes += sign * entry.size }
  }
}
