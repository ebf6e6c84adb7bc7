import HeapCore

/// The CUDA device's constants that were chosen rather than derived.
enum Tuning {
  /// Kernels load at their first launch, and fail outright if the GPU is full. They are left this
  /// much, or this part of a small GPU.
  static var reserve: (bytes: Int, divisor: Int) { (512.mebibytes, 32) }
  /// In microseconds. The driver has no wait with a time limit.
  static var pollingInterval: UInt32 { 50 }
}
