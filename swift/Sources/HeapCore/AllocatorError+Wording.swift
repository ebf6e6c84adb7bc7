extension AllocatorError {
  @inline(never)
  static func tooLarge(_ size: UInt, maximum: Int, on traits: DeviceTraits) -> AllocatorError {
    AllocatorError(
      .bufferTooLarge,
      """
      \(size) bytes is more than the \(traits.name) device's maximum buffer length \
      (max_buffer_length) of \(maximum) bytes (\(maximum.asBytes)). Split the tensor.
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
