import HeapCore

/// The driver calls that give memory back. Unmapping may wait for the GPU, so a purge can leave
/// them until it has let go of the allocator's lock.
///
/// A fork may catch its locks taken, but an orphan never comes here.
final class Releases {
  enum Call {
    case unmap(Address)
    case release(Handle)
    case unreserve(DeviceHeap)
  }

  /// Guarded by the allocator's lock.
  var isPostponing = false
  private let gpu: GPU
  private let (running, listing) = (Lock(), Lock())
  private var postponed: [Call] = []

  init(on gpu: GPU) { self.gpu = gpu }

  deinit {
    running.destroy()
    listing.destroy()
  }

  var areFinished: Bool { listing.holding { postponed.isEmpty } }

  /// Expects the GPU's context.
  func make(_ call: Call) {
    if isPostponing { return listing.holding { postponed.append(call) } }
    finish()
    run(call)
  }

  /// Returns once every postponed call has been made, by this thread or another.
  func finish() {
    running.holding {
      let calls = listing.holding { postponed }
      guard !calls.isEmpty else { return }
      try? gpu.withContext { calls.forEach(run) }
      listing.holding { postponed.removeFirst(calls.count) }
    }
  }

  /// These fail only once the context is lost, and its memory with it.
  private func run(_ call: Call) {
    switch call {
    case .unmap(let address): _ = gpu.driver.unmap(address, gpu.pageSize)
    case .release(let page): _ = gpu.driver.releasePage(page)
    case .unreserve(let heap): _ = gpu.driver.unreserve(heap.base, heap.size)
    }
  }
}
