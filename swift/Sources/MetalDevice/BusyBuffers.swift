import CSystem
import HeapCore

/// The freed buffers that were busy when last asked. The device cannot see its users' command
/// queues, so watching these is its only way to wait for them.
final class BusyBuffers {
  private let lock = Lock()
  private var buffers: Set<Address> = []
  /// Still retained, though their work has ended.
  private var lingering: Set<Address> = []
  /// They outlasted a wait for that, so they are not waited for again, however often they are reused.
  private var leaked: Set<Address> = []
  private var isQueued: ((Address) -> Bool)?

  deinit { lock.destroy() }

  func setUseCallback(_ callback: ((Address) -> Bool)?) { lock.holding { isQueued = callback } }

  func check(_ buffer: Address) -> Bool { lock.holding { isBusy(buffer) } }

  func isLeaked(_ buffer: Address) -> Bool { lock.holding { leaked.contains(buffer) } }

  /// Must come before the buffer is released.
  func forget(_ buffer: Address) { lock.holding { remove(buffer) } }

  func wait() { _ = wait(for: lock.holding { buffers }, patience: Tuning.patience) }

  /// False if there was nothing to wait for.
  func awaitReleases() -> Bool {
    let awaited = lock.holding { lingering }
    guard !awaited.isEmpty else { return false }
    let remaining = wait(for: awaited, patience: Tuning.longestRelease) {
      lingering.contains($0)
    }
    lock.holding {
      leaked.formUnion(remaining.intersection(lingering))
      lingering.subtract(remaining)
    }
    return true
  }

  /// Returns those that are still busy when `patience` has passed with no change.
  private func wait(
    for initial: Set<Address>, patience: Int, while isAwaited: (Address) -> Bool = { _ in true }
  ) -> Set<Address> {
    var (awaited, lastChange) = (initial, monotonicNanoseconds())
    while true {
      let remaining = lock.holding {
        awaited.filter { buffers.contains($0) && isBusy($0) && isAwaited($0) }
      }
      if remaining.count < awaited.count { lastChange = monotonicNanoseconds() }
      awaited = remaining
      if awaited.isEmpty || monotonicNanoseconds() - lastChange > patience { return awaited }
      usleep(Tuning.pollingMicroseconds)
    }
  }

  private func isBusy(_ buffer: Address) -> Bool {
    let queued = isQueued?(buffer)
    guard queued == true || Objects.isHeldByOthers(buffer) else {
      remove(buffer)
      return false
    }
    buffers.insert(buffer)
    if queued == false && !leaked.contains(buffer) {
      lingering.insert(buffer)
    } else {
      lingering.remove(buffer)
    }
    return true
  }

  private func remove(_ buffer: Address) {
    guard buffers.remove(buffer) != nil else { return }
    lingering.remove(buffer)
    leaked.remove(buffer)
  }
}
