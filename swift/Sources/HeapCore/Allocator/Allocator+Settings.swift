extension Allocator {
  public var currentSettings: Settings { lock.holding { settings } }

  /// A lower limit shrinks the cache at once, and leaves live blocks where they are.
  public func configure(_ new: Settings) throws(AllocatorError) {
    lock.lock()
    defer { lock.unlock() }
    if new.spillFolder != settings.spillFolder {
      do {
        try device.setSpillFolder(new.spillFolder)
      } catch {
        throw AllocatorError(.invalidArgument, error.cause)
      }
      for arena in arenas where arena.backing == .spill && !arena.isPrivate { seal(arena) }
    }
    let policyChanged = new.policy != settings.policy
    settings = new
    counters.maxBufferLength = min(new.maxBufferLength ?? unlimited, traits.maxBufferLength)
    setWatermarks()
    updateBypass()
    if policyChanged {
      churn = Churn()
      for arena in arenas where !arena.isPrivate { seal(arena) }
      reclaimFinishedWork()
      purge()
    }
    refreshLimit()
    shedToLimit()
    leaveModeIfWellBelowLimit()
  }

  func refreshLimit() {
    guard !isOrphaned else { return }
    let capacity = max(0, device.capacity(resident: counters.resident))
    counters.limit = min(settings.memoryLimit ?? unlimited, capacity, unlimited)
  }

  private func setWatermarks() {
    let scaled = { [size = traits.size] (ratio: Double) in Int(Double(size) * ratio) }
    hardLimit = settings.hardLimit ?? settings.policy.highWatermark.map(scaled) ?? unlimited
    // With only a high watermark set, the low one keeps PyTorch's proportion of 1.4 to 1.7.
    let derived = hardLimit == unlimited ? unlimited : hardLimit / 17 * 14
    lowWatermark =
      settings.lowWatermark ?? min(settings.policy.lowWatermark.map(scaled) ?? unlimited, derived)
  }
}
