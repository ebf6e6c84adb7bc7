extension AllocatorError {
  static func outOfMemory(
    _ request: Request, refusal: String?, _ stats: Stats, hardLimit: Int, capacity: Int,
    _ settings: Settings, _ traits: DeviceTraits
  ) -> AllocatorError {
    let others = max(0, traits.size - capacity)
    let cap = hardLimit < unlimited ? ", hard limit \(hardLimit.asBytes)" : ""
    let cause = refusal.map { " Cause: \($0)." } ?? ""
    let more = stats.limit == settings.memoryLimit ? "raise memory_limit" : "free other memory"
    let remedy =
      if stats.held + request.size > hardLimit {
        "raise the hard limit (the per-process memory fraction, or the high watermark)"
      } else if settings.permitExceedingSystemRAM {
        "\(more), or make room to page (spill_dir, spill_limit)"
      } else {
        "\(more), or allow paging with permit_exceeding_system_ram=True"
      }
    return AllocatorError(
      .outOfMemory,
      """
      out of memory on the \(traits.name) device: requested \(request.requested.asBytes); \
      live \(stats.live.asBytes), cached \(stats.cached.asBytes), \
      in flight \(stats.inFlight.asBytes), spilled \(stats.spilled.asBytes), \
      held by others or in reserve \(others.asBytes), limit \(stats.limit.asBytes)\(cap).\(cause) \
      Use a smaller batch, or \(remedy).
      """)
  }

  @inline(never)
  static func tooLarge(_ size: UInt, maximum: Int, on traits: DeviceTraits) -> AllocatorError {
    AllocatorError(
      .bufferTooLarge,
      """
      \(size) bytes is more than the \(traits.name) device's maximum buffer length \
      (max_buffer_length) of \(maximum) bytes (\(maximum.asBytes))
      """)
  }

  static func badAddress(_ address: Address, isInOwnMemory: Bool) -> AllocatorError {
    let text = "0x" + String(address, radix: 16)
    guard isInOwnMemory else {
      return AllocatorError(
        .foreignAddress, "\(text) did not come from this allocator, or was freed long ago")
    }
    return AllocatorError(
      .notLive, "\(text) is not the start of a live block: it may have been freed already")
  }

  static var interrupted: AllocatorError {
    AllocatorError(.interrupted, "interrupted while waiting for queued work")
  }

  @inline(never)
  public static func orphaned(_ traits: DeviceTraits) -> AllocatorError {
    AllocatorError(
      .device, "the \(traits.name) device cannot be used in a forked child: use the spawn method")
  }
}
