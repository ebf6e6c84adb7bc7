/// Forking. The locks are held across it, so the child finds the allocator whole.
extension Allocator {
  /// Takes the room that a fork would need just now, in every allocator, or throws.
  public static func prepareToFork() throws(AllocatorError) {
    guard let cause = Registry.firstResult({ $0.reserveSnapshot() }) else { return }
    throw AllocatorError(.outOfMemory, cause)
  }

  /// Says that this process is one of several that work for another. A forked child is anyway.
  public func markAsWorker() { lock.holding { workerWatch.isWorker = true } }

  func willFork() {
    lock.lock()
    slabs.pause(&ledger)
    if isAtRiskOfDoubling { abilities.copyOnWrite?.willShare(heldPages(of: doublingArenas)) }
    abilities.forks?.willFork(used: usedPagesOfFiles)
  }

  func didForkInParent() {
    abilities.forks?.didForkInParent()
    if isTended, abilities.copyOnWrite?.hasChildren == true { Registry.hurry() }
    slabs.resume()
    lock.unlock()
  }

  func didForkInChild() {
    slabs.resumeInChild()
    defer { lock.renew() }
    ledger.dropRecording()
    slabs.setBypass(!allowsSlabs)
    guard let survivor = abilities.forks else {
      // The device must never be torn down here.
      _ = Unmanaged<AnyObject>.passRetained(device)
      isOrphaned = true
      return
    }
    survivor.didForkInChild()
    (workerWatch, forkWatch) = (WorkerWatch(), ForkWatch())
    workerWatch.isWorker = true
    for arena in store.arenas where arena.backing == .spill {
      store.seal(arena)
      arena.isInherited = true
    }
    // Their pages may go to a file, which would not give a new block what it expects.
    if abilities.copyOnWrite?.hasParent == true {
      for arena in doublingArenas { store.seal(arena) }
    }
    // Keeping the parent's cache would make both sides copy it as they write.
    purge()
  }

  /// Whether a child needs the background thread even if it never allocates.
  var followsForks: Bool {
    isTended && abilities.copyOnWrite.map { $0.hasParent || $0.hasInheritedFiles } == true
  }

  /// A look by the background thread. Returns how soon it wants another.
  func followForks(at now: Int) -> Int {
    guard let device = abilities.copyOnWrite else { return unlimited }
    if device.isAskedToSpill { device.spillForParent(heldPages(of: giveUpInheritedArenas())) }
    let forParent = device.hasParent ? Tuning.childsInterval : unlimited
    let isChild = device.hasParent || device.hasInheritedFiles
    guard isChild || device.hasChildren, settings.permitExceedingSystemRAM else { return forParent }
    if forkWatch.isLookDue(at: now, faults: { device.activity.faults }) {
      let (room, reserve) = device.ram
      let need = forkWatch.need(at: now, room: room, reserve: reserve)
      let start = monotonicNanoseconds()
      if need != .none { device.askChildrenToSpill(holdingWriters: need == .hold) }
      if need == .hold, isChild {
        _ = giveUpInheritedArenas()
        device.takeOwnCopies(
          of: usedPagesOfFiles, whereWritten: reserve / Tuning.notableLossDivisor)
      }
      if need != .none { forkWatch.noteSearch(from: start, to: monotonicNanoseconds()) }
    }
    return min(forParent, forkWatch.timeToLook(at: now))
  }

  /// In a child, before their pages go to a file: none of those may be moved or reused from now on.
  private func giveUpInheritedArenas() -> [Ref<Arena>] {
    let arenas = doublingArenas.filter { $0.isSealed }
    for arena in arenas { arena.isInherited = true }
    return arenas
  }

  /// Why it cannot, if so.
  private func reserveSnapshot() -> String? {
    lock.lock()
    defer { lock.unlock() }
    do throws(DeviceError) {
      slabs.recallLoans(&store, &ledger)
      try abilities.forks?.reserveSnapshot(of: usedPagesOfFiles)
      return nil
    } catch {
      return error.cause
    }
  }

  private var isAtRiskOfDoubling: Bool {
    guard let device = abilities.copyOnWrite, settings.permitExceedingSystemRAM else {
      return false
    }
    let bytes = doublingArenas.reduce(0) { $0 + $1.used }
    return bytes > Tuning.leastCache && ForkWatch.isAtRisk(copying: bytes, room: device.ram.room)
  }

  /// Those whose pages a child could move to a file. Slabs and pools go on serving it.
  private var doublingArenas: [Ref<Arena>] {
    store.arenas.filter {
      $0.backing == .resident && $0.lane.pool == 0 && $0.lane.stream != SlabCache.stream
    }
  }

  private func heldPages(of arenas: [Ref<Arena>]) -> [Extent] {
    arenas.flatMap { $0.heaps }.flatMap { heap in
      heap.runs(held: true, in: 0..<heap.memory.size).map(heap.extent)
    }
  }

  /// The pages under the blocks in use, in every heap that may have a file behind it.
  private var usedPagesOfFiles: [Extent] {
    guard abilities.files != nil else { return [] }
    var runs: [Extent] = []
    for heap in store.allHeaps where heap.arena.backing == .spill || heap.arena.isInherited {
      var run = 0..<0
      for block in heap.blocks where !block.isUnused {
        let pages = heap.pageSpan(under: block.bytes)
        if pages.lowerBound > run.upperBound {
          if !run.isEmpty { runs.append(heap.extent(run)) }
          run = pages
        }
        run = run.lowerBound..<pages.upperBound
      }
      if !run.isEmpty { runs.append(heap.extent(run)) }
    }
    return runs
  }
}
