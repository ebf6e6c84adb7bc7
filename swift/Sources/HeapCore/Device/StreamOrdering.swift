/// Work is queued on streams, which other libraries can make, destroy and record into graphs.
public protocol StreamOrdering: Fencing {
  /// Says that a stream lasts for ever. From the first call on, freed memory waits for the declared
  /// streams, and not for every other. Declaring `Stream.every` undoes that for good.
  func declare(_ stream: Stream)
  func isDeclared(_ stream: Stream) -> Bool
  /// Whether its work is being recorded into a graph. These three need no lock.
  func isCapturing(_ stream: Stream) -> Bool
  /// A search for a place begins. Until the next, it may take work that was queued to be so still.
  func beginSearch()
  /// Called without the lock. False if the queued work has not finished by then.
  func synchronize(withinNanoseconds patience: Int) -> Bool
}

extension Stream {
  /// All of a device's streams: `MH_EVERY_STREAM`.
  public static var every: Stream { 0x7FFF }
}
