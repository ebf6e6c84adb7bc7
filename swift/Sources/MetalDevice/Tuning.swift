import HeapCore

/// Every constant of the Metal device that was chosen rather than derived.
enum Tuning {
  /// A process can hold about 499,000 Metal resources. This leaves torch some of its own.
  static var mostBuffers: Int { 480_000 }
  /// macOS makes at most 100 swap files, of 1 GiB each.
  static var mostSwap: Int { 100.gibibytes }
  /// In nanoseconds. Work that nobody has committed never ends, so a wait gives up after this long
  /// with no change.
  static var patience: Int { 2_000_000_000 }
  /// In nanoseconds. A command buffer may let go of its buffers this long after it has ended.
  static var longestRelease: Int { 50_000_000 }
  /// Nothing announces a fall in a retain count. This is about as long as a few kernels take.
  static var pollingMicroseconds: UInt32 { 50 }
}
