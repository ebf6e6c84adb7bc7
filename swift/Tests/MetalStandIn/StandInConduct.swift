extension StandInGPU {
  /// How the GPU behaves just now. Tests change it as they go.
  public struct Conduct: Sendable {
    /// While set, no command buffer starts.
    public var isPaused = false
    public var microsecondsPerOperation: UInt32 = 0
    /// How long a finished command buffer goes on holding its buffers.
    public var microsecondsToRelease: UInt32 = 0
    public var flaw: Flaw?
  }

  /// Ways in which a real Mac might differ from what metalheap assumes.
  public enum Flaw: String, Sendable {
    case ignoresOffsets
    case reordersOperations
    case retainsNothing
    case releasesLate
    case keepsHeaps
    case hidesStatus
    case runsOnlyWhenAwaited
    case hidesFailures
    case wiresEverything
    /// As when other processes have taken the RAM that Metal can wire.
    case losesWork
  }
}
