import HeapCore

/// A storage's contents between two writes. The client knows it by the same number.
public typealias ValueID = Int32
/// One operator with its arguments, which the client can run again.
public typealias RecipeID = Int32

/// Whoever has the storages and the recipes. It makes one call at a time, and all but the first two
/// of these are called only within one of its calls.
public struct RecomputeClient {
  /// Operators should be recorded from now on.
  public var start: () -> Void = {}
  /// Runs a call of the allocator's as one of its own. Nil if nothing may be dropped in a request.
  public var takeTurn: ((() -> Void) -> Void)?
  /// Keeps a resident value's storage alive. False if it has gone.
  public var hold: (ValueID) -> Bool = { _ in true }
  public var release: (ValueID) -> Void = { _ in }
  /// Frees the memory of a value that is held.
  public var drop: (ValueID) -> Void = { _ in }
  /// The number may be given out again.
  public var forgetValue: (ValueID) -> Void = { _ in }
  public var forgetRecipe: (RecipeID) -> Void = { _ in }

  public init() {}
}

/// What one run of an operator took.
public struct Work {
  public var bytes = 0
  public var multiplyAdds = 0
  /// 0 where the operator only queues its work.
  public var nanoseconds = 0

  public init(bytes: Int = 0, multiplyAdds: Int = 0, nanoseconds: Int = 0) {
    (self.bytes, self.multiplyAdds, self.nanoseconds) = (bytes, multiplyAdds, nanoseconds)
  }

  /// In nanoseconds. A kernel is bound by its memory or by its arithmetic.
  func time(at costs: Costs) -> Int {
    guard nanoseconds == 0 else { return min(nanoseconds, unlimited / Tuning.longestReplay) }
    let moving = Double(bytes) / Double(1.mebibytes) * Double(costs.mebibyte)
    let multiplying = Double(multiplyAdds) / Double(costs.multiplyAddsPerNanosecond)
    return costs.operation + Int(min(max(moving, multiplying), 1e15))
  }
}

public struct RecomputeTotals: Sendable {
  public var replays = 0
  public var bytes = 0
  /// Of the replays, and from the first drop to the latest of them.
  public var nanoseconds = 0
  public var elapsedNanoseconds = 0
  /// How often everything that was dropped has come back or gone, as it does once in a step.
  public var steps = 0
  public var peakDroppedBytes = 0
  /// Just now.
  public var recipes = 0
  public var droppedBytes = 0

  public init() {}
}
