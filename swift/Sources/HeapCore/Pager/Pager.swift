/// Hears which blocks each operator uses, and moves them just ahead of need.
///
/// Where moves are hints, an operator that finds it busy goes unheard. Elsewhere the client makes
/// one call at a time. A forked child leaves it alone.
public final class Pager: @unchecked Sendable {
  /// One large tensor of an operator.
  public struct Use {
    /// Of its storage.
    public var address: Address
    public var size: Int
    /// How many bytes the operator reads or writes there.
    public var reached: Int
    public var isWritten = false
    /// The operator made it. Only such a block's address can ever change.
    public var isNew = false
    /// Its address must never change again.
    public var isFixed = false
    /// Set by the pager, if it looked, for memory that is not the allocator's.
    public var origin: Origin?

    public init(address: Address, size: Int, reached: Int) {
      (self.address, self.size, self.reached) = (address, size, reached)
    }
  }

  public enum Origin: Int32, Sendable {
    /// A private mapping of a file. The client says when it ends.
    case file = 1
    case other
  }

  /// None of these is called with the allocator's lock.
  public struct Client {
    /// Whether operators should be reported.
    public var setWatching: (Bool) -> Void = { _ in }
    /// Runs a call of the allocator's as one of its own, unless nothing may move just now.
    public var takeTurn: (() -> Void) -> Void = { $0() }
    /// Keeps the block's holder as it is until the pager returns, or says why it cannot move.
    public var seize: (Address) -> Refusal? = { _ in nil }
    public var moved: (_ from: Address, _ to: Address) -> Void = { _, _ in }

    public init() {}
  }

  public struct Totals: Sendable {
    public var fetched = 0
    public var written = 0
    /// Bytes that operators reached while they were away.
    public var reachedAway = 0
    public var adopted = 0
    public var waitedNanoseconds = 0
    /// The operators with large blocks in the step that it last found, or 0.
    public var period = 0

    public init() {}

    mutating func count(_ bytes: Int, _ direction: Direction) {
      if direction == .fetch { fetched += bytes } else { written += bytes }
    }
  }

  private enum State { case off, resting, watching }

  public let allocator: Allocator
  private let client: Client
  private let mover: any Mover
  private let generation = Registry.generation
  private let lock = Lock()
  private var planner: Planner
  private var vigil = Vigil()
  private var checkpoints = Checkpoints()
  private var state = State.off
  private var reachedAway = 0
  private var fileRoom = FileRoom()
  /// Guards the rest, and is never held for long.
  private let news = Lock()
  private var endedMappings: [Address] = []
  private var published = Totals()

  /// Nil for a device that cannot move live memory. It begins switched off.
  public init?(_ allocator: Allocator, client: Client) {
    (self.allocator, self.client) = (allocator, client)
    if let device = allocator.abilities.hinting {
      mover = HintingMover(device)
    } else if allocator.abilities.copying != nil {
      mover = SwappingMover(allocator, client: client)
    } else {
      return nil
    }
    planner = Planner(mover: mover, pageSize: allocator.traits.pageSize)
  }

  deinit {
    allocator.connect(nil)
    lock.destroy()
    news.destroy()
  }

  public var totals: Totals { isInChild ? Totals() : news.holding { published } }

  /// Off, it forgets every block, and each stays where it is.
  public func setEnabled(_ isEnabled: Bool) {
    guard !isInChild else { return }
    lock.holding {
      guard isEnabled == (state == .off) else { return }
      forgetEverything(line: isEnabled ? line(alarm: nil) : nil)
      state = isEnabled ? .watching : .off
      client.setWatching(isEnabled)
    }
  }

  /// Before an operator runs, with its inputs.
  public func begin(_ uses: inout [Use]) {
    inTurn {
      let outlook = identify(&uses, endsOperator: false)
      guard !vigil.isWary || mover.isAdvisory else { return }
      for use in uses where use.origin == .file && use.isWritten { willWrite(use) }
      let inputs = accesses(of: uses)
      if !inputs.isEmpty { planner.prepare(for: inputs, load(outlook)) }
      // Their pages are closed to writing, so they would fault in any case.
      for input in inputs where input.isWritten && mover.isAdvisory {
        guard let entry = planner.residence.entries[input.block], entry.isClean else { continue }
        allocator.mapAfresh(entry.address)
      }
    }
  }

  /// After it, with its inputs and its outputs.
  public func end(_ name: UInt32, _ uses: inout [Use]) {
    if isInChild { return client.setWatching(false) }
    inTurn {
      vigil.countOperator()
      if !uses.isEmpty { learn(name, &uses) }
      if vigil.isOver { rest() }
    }
  }

  /// The storage at `address`, whose origin was a file, is gone.
  public func forgetMapping(at address: Address) {
    if !isInChild { news.holding { endedMappings.append(address) } }
  }

  private var isInChild: Bool { Registry.generation != generation }

  private func inTurn(_ body: () -> Void) {
    guard !isInChild else { return }
    if !mover.isAdvisory { lock.lock() } else if !lock.lockIfFree() { return }
    defer { lock.unlock() }
    guard state == .watching else { return }
    body()
    news.holding {
      let period = planner.period ?? published.period
      published = mover.totals
      (published.reachedAway, published.adopted) = (reachedAway, checkpoints.adoptedBytes)
      published.period = period
    }
  }

  private func learn(_ name: UInt32, _ uses: inout [Use]) {
    let outlook = identify(&uses, endsOperator: true)
    for use in uses {
      guard let block = planner.residence.block(at: use.address) else { continue }
      if planner.residence.entries[block]?.place == .away {
        reachedAway += min(use.reached, use.size)
      }
      if use.isWritten { planner.residence.noteWrite(to: block) }
      if mover.isAdvisory && use.isWhole { planner.residence.keepNear(block) }
    }
    let accesses = accesses(of: uses)
    let load = load(outlook)
    let isPaging = planner.isNeeded(load)
    vigil.note(live: outlook.counts.live + outlook.transient, isPaging: isPaging)
    guard !accesses.isEmpty else { return }
    if outlook.isRecording && !mover.isAdvisory {
      let whole = uses.filter { $0.isWhole && $0.origin == nil }
      allocator.recordOperator(name, uses: whole)
    }
    guard !vigil.isWary || mover.isAdvisory else { return }
    if let period = planner.period, !mover.isAdvisory {
      planner.margin.countOperator(
        of: period, remapped: outlook.remapped, limit: outlook.counts.limit)
    }
    planner.advance(past: name, accesses, load)
  }

  /// A glimpse of a block costs less where it lies than fetching all of it would.
  private func accesses(of uses: [Use]) -> [Access] {
    var seen: Set<BlockID> = []
    return uses.compactMap { use in
      guard use.isWhole, let block = planner.residence.block(at: use.address),
        let entry = planner.residence.entries[block], seen.insert(block).inserted
      else { return nil }
      return Access(
        block: block, size: entry.size, isWritten: use.isWritten, isNew: use.isNew,
        isMovable: entry.isMovable, passes: use.passes)
    }
  }

  /// Forgets the blocks that have ended, and learns of new ones.
  private func identify(_ uses: inout [Use], endsOperator: Bool) -> Allocator.Outlook {
    let outlook = allocator.outlook(endsOperator: endsOperator)
    let mappings = news.holding { exchange(&endedMappings, with: []) }
    for address in mappings.filter(checkpoints.contains) + outlook.ended {
      checkpoints.remove(address)
      if let block = planner.residence.block(at: address) { planner.remove(block) }
    }
    for index in uses.indices where uses[index].size > 0 {
      if planner.residence.block(at: uses[index].address) == nil { meet(&uses[index], outlook) }
      if checkpoints.contains(uses[index].address) { uses[index].origin = .file }
      guard uses[index].isFixed || outlook.isCapturing, !mover.isAdvisory,
        let block = planner.residence.block(at: uses[index].address)
      else { continue }
      planner.residence.setMovable(block, false)
    }
    return outlook
  }

  private func meet(_ use: inout Use, _ outlook: Allocator.Outlook) {
    var entry = Residence.Entry(address: use.address, size: use.size, isMovable: true)
    // Until a file backs something, a kernel has nothing to be told.
    let isIdle = mover.isAdvisory && outlook.counts.spilled == 0 && checkpoints.isEmpty
    if isIdle && (use.isNew || (try? allocator.describe(use.address)) != nil) { return }
    if let (requested, isSpilled) = allocator.watch(use.address) {
      entry.size = requested
      entry.isMovable = mover.isAdvisory ? isSpilled : use.isNew
      if isSpilled && !mover.isAdvisory { entry.place = .away }
    } else if allocator.abilities.adopting?.isMappedFromFile(use.bytes) == true {
      entry.isClean = true
      checkpoints.add(use.address, size: use.size)
    } else {
      use.origin = .other
      return
    }
    _ = planner.residence.add(entry)
  }

  private func willWrite(_ use: Use) {
    guard use.reached >= use.size, let block = planner.residence.block(at: use.address) else {
      return
    }
    let room = allocator.roomBesideHeaps(held: checkpoints.anonymousBytes)
    planner.residence.setMovable(block, checkpoints.willWrite(use.address, room: room, allocator))
  }

  private func load(_ outlook: Allocator.Outlook) -> Load {
    guard let device = allocator.abilities.hinting else {
      let limit = outlook.counts.limit
      return Load(
        footprint: outlook.taken + planner.residence.awayBytes,
        room: limit - planner.margin.bytes(of: limit),
        transient: outlook.transient)
    }
    let files = outlook.counts.spilled + checkpoints.fileBytes
    if files > 0 { fileRoom.update(at: monotonicNanoseconds()) { device.roomForFiles } }
    return Load(footprint: files, room: fileRoom.bytes)
  }

  /// For a request of the allocator's, in the middle of an operator or between two.
  private func help(_ body: (Load) -> Bool) -> Bool {
    var hasHelped = false
    client.takeTurn {
      inTurn {
        var none: [Use] = []
        let outlook = identify(&none, endsOperator: false)
        hasHelped = !vigil.isWary && body(load(outlook))
      }
    }
    return hasHelped
  }

  private func line(alarm: Int?) -> PagerLine {
    PagerLine(
      makeRoom: { [unowned self] bytes in help { planner.relieve(by: bytes, $0) } },
      clear: { [unowned self] request in help { _ in planner.clear(for: request) } },
      wake: { [unowned self] in wake() }, alarm: alarm)
  }

  private func wake() {
    guard !isInChild else { return }
    lock.holding {
      guard state == .resting else { return }
      state = .watching
      client.setWatching(true)
    }
  }

  private func rest() {
    var none: [Use] = []
    let outlook = identify(&none, endsOperator: false)
    // A trace's uses would be of no use with gaps in them.
    guard mover.isAdvisory || !outlook.isRecording else { return vigil.goOn() }
    let alarm = vigil.rest(live: outlook.counts.live)
    state = .resting
    client.setWatching(false)
    forgetEverything(line: line(alarm: alarm))
  }

  private func forgetEverything(line: PagerLine?) {
    planner = Planner(mover: mover, pageSize: allocator.traits.pageSize)
    checkpoints.forgetBlocks()
    allocator.connect(line)
  }
}

extension Pager.Use {
  var passes: Int { min(max(1, reached / max(1, size)), Int(UInt8.max)) }
  fileprivate var isWhole: Bool { reached >= size / 2 }
  fileprivate var bytes: Range<Address> { address..<address + Address(size) }
}
