/// The wording of errors.
extension Allocator {
  @inline(never)
  func outOfMemory(_ attempt: Attempt) -> AllocatorError {
    counters.outOfMemoryErrors += 1
    let stats = snapshot()
    let others = max(0, traits.size - device.capacity(resident: stats.resident))
    let cap = hardLimit < unlimited ? ", hard limit \(hardLimit.asBytes)" : ""
    let refusal = attempt.refusal.map { " Cause: \($0)." } ?? ""
    return AllocatorError(
      .outOfMemory,
      """
      out of memory on the \(traits.name) device: requested \(attempt.request.requested.asBytes); \
      live \(stats.live.asBytes), cached \(stats.cached.asBytes), \
      in flight \(stats.inFlight.asBytes), spilled \(stats.spilled.asBytes), \
      held by others or in reserve \(others.asBytes), limit \(stats.limit.asBytes)\(cap).\(refusal) \
      Use a smaller batch, or \(remedy(for: attempt.request)).
      """)
  }

  @inline(never)
  func tooLarge(_ size: UInt) -> AllocatorError {
    let maximum = counters.maxBufferLength
    return AllocatorError(
      .bufferTooLarge,
      """
      \(size) bytes is more than the \(traits.name) device's maximum buffer length \
      (max_buffer_length) of \(maximum) bytes (\(maximum.asBytes))
      """)
  }

  @inline(never)
  func badAddress(_ address: Address) -> AllocatorError {
    let text = "0x" + String(address, radix: 16)
    guard isInOwnMemory(address) else {
      return AllocatorError(
        .foreignAddress, "\(text) did not come from this allocator, or was freed long ago")
    }
    return AllocatorError(
      .notLive, "\(text) is not the start of a live block: it may have been freed already")
  }

  func interrupted() -> AllocatorError {
    AllocatorError(.interrupted, "interrupted while waiting for queued work")
  }

  @inline(never)
  func orphaned() -> AllocatorError {
    AllocatorError(
      .device, "the \(traits.name) device cannot be used in a forked child: use the spawn method")
  }

  private func remedy(for request: Request) -> String {
    if counters.held + request.size > hardLimit {
      return "raise the hard limit (the per-process memory fraction, or the high watermark)"
    }
    let more = counters.limit == settings.memoryLimit ? "raise memory_limit" : "free other memory"
    guard settings.permitExceedingSystemRAM else {
      return "\(more), or allow paging with permit_exceeding_system_ram=True"
    }
    return "\(more), or make room to page (spill_dir, spill_limit)"
  }

  private func isInOwnMemory(_ address: Address) -> Bool {
    if addresses[address] != nil { return true }
    return arenas.contains { arena in
      if traits.ordering == .bufferObjects {
        return arena.parked.blocks().contains { $0.address == address }
      }
      return arena.heaps.contains { $0.memory.holds(address) }
    }
  }
}
