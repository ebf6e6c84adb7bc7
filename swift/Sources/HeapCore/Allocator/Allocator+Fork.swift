/// Forking. The locks are held across it, so the child finds the allocator whole.
extension Allocator {
  func willFork() {
    lock.lock()
    slabs.pause(&ledger)
    guard inFlight.willFork(live: liveInSpillFiles) else { return }
    warn(
      """
      this process is forking with more spilled tensors than can be copied for the child. If it \
      changes one in place, the child may see the change. Should a child read such a tensor, \
      start it with the spawn method.
      """)
  }

  func didForkInParent() {
    abilities.forks?.didForkInParent()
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
    inFlight.didForkInChild(&store)
    survivor.didForkInChild(live: liveInSpillFiles)
    for arena in ownSpillArenas {
      store.seal(arena)
      arena.isInherited = true
    }
    // Keeping the parent's cache would make both sides copy it as they write.
    purge()
  }

  private var ownSpillArenas: some Sequence<Ref<Arena>> {
    store.arenas.lazy.filter { $0.backing == .spill && !$0.isInherited }
  }

  private var liveInSpillFiles: some Sequence<Extent> {
    ownSpillArenas.lazy.flatMap { $0.heaps }.flatMap { $0.blocks }
      .filter { !$0.isUnused && $0.state != .quarantined }.map { $0.extent }
  }
}
