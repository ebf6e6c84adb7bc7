import HeapCore

/// Decides where an allocator's large blocks live once they do not all fit.
///
/// With a client, it hears which blocks each operator uses, and moves them just ahead of need.
/// Where a move changes an address, the client makes one call at a time. Without one, it can only
/// choose which new blocks spill. A forked child leaves it alone.
///
/// Its lock guards its own state, and comes before the allocator's. No mover runs under it.
public final class Pager: @unchecked Sendable {
  /// It owns the pager.
  unowned let allocator: Allocator
  let movers: [any Mover]
  let files: (any Hinting)?
  public let recomputer: Recomputer
  private let streams: (any StreamOrdering)?
  let lock = Lock()
  var state: PagerState
  private let generation = Allocator.forkGeneration

  /// Gives the allocator a pager, unless nothing on its device would gain by one.
  @discardableResult
  public static func attach(to allocator: Allocator, recomputes: Bool = false) -> Pager? {
    var movers: [any Mover] = []
    if let device = allocator.device as? any Hinting { movers.append(HintMover(device: device)) }
    if (allocator.device as? any Copying)?.canCopy == true {
      movers.append(CopyMover(allocator: allocator))
    }
    guard recomputes || !movers.isEmpty || allocator.traits.paysForEachSpilledAccess else {
      return nil
    }
    return Pager(allocator, movers: movers)
  }

  init(_ allocator: Allocator, movers: [any Mover]) {
    (self.allocator, self.movers) = (allocator, movers)
    files = allocator.device as? any Hinting
    streams = allocator.device as? any StreamOrdering
    state = PagerState(allocator, methods: movers.map { $0.method })
    recomputer = Recomputer(allocator)
    allocator.reclaimer = self
  }

  deinit { lock.destroy() }

  public var totals: Totals {
    guard !isInChild else { return Totals() }
    var totals = lock.holding { state.totals }
    if let device = allocator.device as? any Copying {
      totals.waitedNanoseconds += allocator.withDeviceStill { device.idleNanoseconds }
    }
    return totals
  }

  public var recomputeTotals: RecomputeTotals { isInChild ? RecomputeTotals() : recomputer.totals }

  /// With nil, it forgets every block, and each stays where it is. So it does if no block can move.
  public func connect(_ client: Client?) {
    guard !isInChild, !movers.isEmpty else { return }
    lock.holding { state.connect(client) }
    if allocator.isRecording { noteRecording() }
  }

  /// Before an operator runs on `stream`, with its inputs. With a use that has a reason to be
  /// pinned, also before its address is given out.
  public func begin(_ uses: inout [Use], on stream: Stream = 0) {
    guard let client = observingClient else { return }
    let isCapturing = isCapturing(stream)
    var (preparation, load) = lock.holding { state.prepare(&uses, isCapturing: isCapturing) }
    if files != nil { prepareWrites(uses.filter { $0.isWritten }) }
    run(client) { planner in
      guard var remaining = preparation else { return [] }
      defer { preparation = remaining }
      return planner.next(for: &remaining, load)
    }
    pin(uses, on: stream, isCapturing: isCapturing)
  }

  /// After it, with its inputs and its outputs.
  public func end(_ name: UInt32, _ uses: inout [Use], on stream: Stream = 0) {
    guard let client = observingClient else { return }
    if !uses.isEmpty {
      let isCapturing = isCapturing(stream)
      let outlook = lock.holding { state.identify(&uses, endsOperator: true) }
      pin(uses, on: stream, isCapturing: isCapturing)
      let (planned, warning) = lock.holding {
        (state.advance(past: name, uses, outlook), state.takeWarning())
      }
      if let warning { warn(warning) }
      discardOutdatedCopies()
      if let (evictions, load) = planned, !isCapturing {
        for action in evictions { perform(action, client) }
        run(client) { $0.nextFetch(load) }
      }
    }
    lock.holding { state.countOperators(1) }
  }

  /// In place of `end`, for operators that were not reported.
  public func countOperators(_ count: Int) {
    if observingClient != nil { lock.holding { state.countOperators(count) } }
  }

  /// A trace has begun, which is to have every operator.
  public func noteRecording() {
    guard let client = observingClient else { return }
    client.takeTurn { startPlanning(client) }
  }

  /// The program has mapped a file, privately and so that it can write.
  public func noteNewMapping(of size: Int) {
    if !isInChild { lock.holding { state.noteNewMapping(of: size) } }
  }

  /// In the parent, for which writing a page that it has written before takes RAM again.
  public func noteFork() {
    if !isInChild { lock.holding { state.lookAtLimit() } }
  }

  /// The allocator's settings have changed, which may have brought its limit near.
  public func noteNewSettings() {
    guard !isInChild else { return }
    recomputer.recordIfNear()
    lock.holding { state.observeIfNear() }
  }

  /// The storage at `address`, whose origin was a file, is gone.
  public func forgetMapping(at address: Address) {
    if !isInChild { lock.holding { state.forgetMapping(at: address) } }
  }

  var isInChild: Bool { Allocator.forkGeneration != generation }

  var observingClient: Client? {
    isInChild ? nil : lock.holding { state.isObserving ? state.client : nil }
  }

  /// Within a turn.
  func startPlanning(_ client: Client) {
    guard lock.holding({ state.observation == .tensors }) else { return }
    let blocks = client.list?() ?? []
    lock.holding { state.startPlanning(with: blocks) }
  }

  /// The default stream cannot be captured, so the driver need not be asked.
  private func isCapturing(_ stream: Stream) -> Bool {
    stream != 0 && streams?.isCapturing(stream) == true
  }

  /// Readies the blocks that have a file behind them.
  private func prepareWrites(_ uses: [Use]) {
    guard !uses.isEmpty else { return }
    let mapped = uses.filter { $0.origin == .file }
    for use in lock.holding({ state.mappingsToAdopt(before: mapped) })
    where allocator.adopt(use.bytes) {
      lock.holding { state.noteAdoption(of: use) }
    }
    for use in uses where use.origin != .file && use.isWhole {
      // Its pages are closed to writing, so they would fault in any case.
      if lock.holding({ state.entry(at: use.address)?.isClean == true }) {
        allocator.mapAfresh(use.address)
      }
    }
  }

  private func pin(_ uses: [Use], on stream: Stream, isCapturing: Bool) {
    guard let streams else { return }
    let pinned = lock.holding { state.pin(uses, on: stream, isCapturing: isCapturing) }
    guard !pinned.isEmpty else { return }
    discardOutdatedCopies()
    for entry in pinned {
      allocator.publish(entry.address, from: stream)
      // Programs count on a freed block staying unwritten until their next kernel on its stream,
      // and so do not record another. A fetch could write it sooner.
      guard entry.stream != stream, !isCapturing else { continue }
      try? allocator.recordStream(streams.isDeclared(stream) ? stream : .every, on: entry.address)
    }
  }
}
