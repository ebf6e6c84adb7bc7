/// Takes each freed block, and gives it back to the store once nothing else can be using it:
/// queued work, or a caller that has yet to complete it.
struct InFlight: ~Copyable {
  /// Rises whenever memory leaves flight, which shows whether a wait achieved anything.
  private(set) var completions = 0
  private var waiting: WaitingBlocks
  /// The bytes in flight on their own streams, as of the latest measurement.
  private var onStreams = 0
  /// The busy bytes freed since the latest commit was asked for.
  private var openBatch = 0
  /// The bytes in flight that no wait for the queue would free.
  private var heldUp = 0
  private var polling = Polling()
  private var captureDepth = 0
  private var poisons = false
  private let device: any Device
  private let fences: (any Fencing)?
  private let buffers: (any BufferMaking)?

  init(device: any Device) {
    self.device = device
    fences = device as? any Fencing
    buffers = device as? any BufferMaking
    waiting = WaitingBlocks(fences: device as? any Fencing)
  }

  mutating func setPoison(_ poisons: Bool) { self.poisons = poisons }

  // MARK: A block's life

  @inline(__always)
  func handOut(_ block: Ref<Block>) { if poisons { poison(block) } }

  /// False when the process is out of memory.
  mutating func note(_ stream: Stream, using block: Ref<Block>) -> Bool {
    stream == block.arena.lane.stream || waiting.note(stream, using: block)
  }

  /// Frees a block that stays in flight until `complete`.
  mutating func postpone(_ block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    store.markDeferred(block)
    ledger.countInFlight(block.requested)
    markHeldUp(block)
  }

  mutating func complete(_ block: Ref<Block>, _ ledger: inout Ledger) {
    if block.isHeldUp { heldUp -= block.requested }
    block.isHeldUp = false
    complete(bytes: block.requested, &ledger)
  }

  mutating func complete(bytes: Int, _ ledger: inout Ledger) {
    ledger.countInFlight(-bytes)
    completions &+= 1
  }

  @inline(__always)
  mutating func take(_ block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    if block.otherStreams == nil { return retire(block, &store, &ledger) }
    ledger.countInFlight(block.requested)
    ledger.countAwaited(1, ofSize: block.size)
    store.markWaiting(block)
    waiting.add(block, mayFence: !isCapturing)
  }

  /// Takes a busy buffer back for its own stream, whose work runs in order.
  mutating func reuse(_ block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger)
    -> Bool
  {
    // The CPU would write the poison while queued work still reads the old contents.
    guard !poisons else { return false }
    complete(block, &ledger)
    store.unpark(block)
    return true
  }

  @inline(__always)
  private mutating func retire(
    _ block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger
  ) {
    if buffers != nil { return park(block, &store, &ledger) }
    if poisons { poison(block) }
    if fences != nil { block.arena.lane.progress.stamp(block) }
    store.unregister(block)
    store.release(block)
  }

  @inline(never)
  private mutating func park(_ block: Ref<Block>, _ store: inout BlockStore, _ ledger: inout Ledger)
  {
    let isBusy = buffers?.isBusy(block.address) == true
    if isBusy { ledger.countInFlight(block.requested) } else if poisons { poison(block) }
    if isBusy { openBatch = min(openBatch + block.requested, unlimited) }
    store.park(block, isBusy: isBusy)
  }

  @inline(never)
  private func poison(_ block: Ref<Block>) {
    // Under capture the fill would become part of the graph, and a graph goes on using its pool's
    // free blocks. An inherited block would be copied, and never used again.
    guard !isCapturing, block.arena.lane.pool == 0, !block.arena.isInherited else { return }
    var extent = block.extent
    extent.length = block.requested
    device.poison(extent, address: block.address, stream: block.arena.lane.stream)
  }

  // MARK: Following the queue

  /// Moves to the cache what has left flight. It never waits. Unless it is `thorough` it takes
  /// constant time, and may overlook a block for a while.
  mutating func reclaim(
    thorough: Bool = false, isHurried: Bool = false, _ store: inout BlockStore,
    _ ledger: inout Ledger
  ) {
    guard !isCapturing else { return }
    let count = store.arenas.reduce(waiting.blocks.count) { $0 + $1.busyInOrder.count }
    let patience = thorough ? count : polling.patience(among: count)
    var stillBusy = 0
    for block in waiting.blocks {
      // A buffer object cannot say which stream holds it, so it waits for them all.
      guard waiting.poll(block), buffers?.isBusy(block.address) != true else {
        stillBusy += 1
        if stillBusy < patience { continue } else { break }
      }
      waiting.remove(block)
      ledger.countAwaited(-1, ofSize: block.size)
      complete(block, &ledger)
      retire(block, &store, &ledger)
    }
    for arena in store.arenas {
      stillBusy = 0
      for block in arena.busyInOrder {
        if buffers?.isBusy(block.address) == true {
          stillBusy += 1
          if stillBusy < patience { continue } else { break }
        }
        store.markIdle(block)
        complete(block, &ledger)
        if poisons { poison(block) }
      }
    }
    // A stream can use what it has freed at once, so its progress matters only to others.
    guard let fences, !isHurried || store.lanes.count(where: { _ in true }) > 1 else { return }
    for lane in store.lanes where lane.progress.advance(on: lane.stream, of: fences) {
      completions &+= 1
    }
  }

  /// The bytes that waiting for the queue can be expected to free.
  func queuedBytes(_ ledger: borrowing Ledger) -> Int { ledger.counts.inFlight - heldUp }

  /// No wait is spent on a buffer that something other than queued work holds.
  mutating func noteLeaks(_ store: borrowing BlockStore) {
    for queue in [waiting.blocks] + store.arenas.map({ $0.busyInOrder }) {
      for block in queue where buffers?.isLeaked(block.address) == true { markHeldUp(block) }
    }
  }

  private mutating func markHeldUp(_ block: Ref<Block>) {
    if !block.isHeldUp { heldUp += block.requested }
    block.isHeldUp = true
  }

  /// True, and a new batch begins, if the open one keeps more than `bytes` in flight.
  mutating func endBatch(beyond bytes: Int, _ ledger: borrowing Ledger) -> Bool {
    openBatch = min(openBatch, queuedBytes(ledger))
    guard openBatch > bytes else { return false }
    openBatch = 0
    return true
  }

  /// Fences made before a wait are sure to have passed after it.
  func prepareToWait(_ store: borrowing BlockStore) {
    guard let fences else { return }
    for block in waiting.blocks { waiting.fence(block) }
    for lane in store.lanes { lane.progress.endEpoch(on: lane.stream, of: fences) }
  }

  /// A graph that is still running uses its pool's free blocks, however long ago they were freed.
  func markAllBusy(in arena: Ref<Arena>) {
    guard fences != nil else { return }
    for block in arena.free.blocks() { arena.lane.progress.stamp(block) }
  }

  func forget(_ lane: Ref<Lane>) { if let fences { lane.progress.releaseFence(of: fences) } }

  func releaseFences(_ store: borrowing BlockStore) {
    waiting.releaseFences()
    for lane in store.lanes { forget(lane) }
  }

  // MARK: How much

  /// All that is in flight, as of the latest `measure`.
  func bytes(_ ledger: borrowing Ledger) -> Int { ledger.counts.inFlight + onStreams }

  /// Counts the held bytes of unused blocks that their streams have not passed.
  mutating func measure(_ store: borrowing BlockStore) {
    onStreams = 0
    for lane in store.lanes where lane.progress.unpassedBytes > 0 {
      var bytes = 0
      for arena in store.arenas where arena.lane == lane {
        for block in arena.free.blocks() where block.awaitsStream {
          bytes += block.heap.heldBytes(in: block.bytes)
        }
      }
      // Merging spreads a stamp to idle neighbours, so the walk alone would overstate it.
      onStreams += min(bytes, lane.progress.unpassedBytes)
    }
  }

  /// A bound on the same that takes no walk, leaving out what `stream` could reuse as it is.
  func mostOnStreams(otherThan stream: Stream, _ store: borrowing BlockStore) -> Int {
    store.lanes.reduce(0) {
      $1.stream == stream ? $0 : $0 + min($1.progress.unpassedBytes, $1.held - $1.used)
    }
  }

  // MARK: Captures

  /// Meanwhile no thread may wait, unmap or ask about queued work.
  var isCapturing: Bool { captureDepth > 0 }

  mutating func beginCapture() { captureDepth += 1 }

  mutating func endCapture() throws(AllocatorError) {
    guard isCapturing else { throw AllocatorError(.invalidArgument, "no capture has begun") }
    captureDepth -= 1
  }

  func check(_ audit: inout Audit, _ store: borrowing BlockStore) {
    audit.expect(
      heldUp == store.allBlocks.reduce(0) { $0 + ($1.isHeldUp ? $1.requested : 0) },
      "what is held up adds up")
    let states = Array(store.allBlocks).map(\.state)
    audit.expect(
      waiting.blocks.count == states.count { $0 == .waiting }, "each waiting block is listed once")
  }
}
