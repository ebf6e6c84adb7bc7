/// Forking. The locks are held across it, so the child finds the allocator whole.
extension Allocator {
  func willFork() {
    lock.lock()
    slabs.pause(&ledger)
    if abilities.forks != nil { inFlight.willFork() }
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
    let shared = store.arenas.lazy.filter { $0.backing == .spill && !$0.isInherited }
    let blocks = shared.flatMap { $0.heaps }.flatMap { $0.blocks }
    survivor.didForkInChild(live: blocks.filter { !$0.isUnused }.map { $0.extent })
    for arena in shared {
      store.seal(arena)
      arena.isInherited = true
    }
    // Keeping the parent's cache would make both sides copy it as they write.
    purge()
  }
}
