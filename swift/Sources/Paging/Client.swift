import HeapCore

/// Whoever reports operators, and holds the blocks' addresses. The allocator's lock is never held
/// when it is called, and the pager's only for `setObserving`.
public final class Client {
  public var setObserving: (Observation) -> Void = { _ in }
  /// Runs a call of the allocator's as one of its own.
  public var takeTurn: (() -> Void) -> Void = { $0() }
  /// Keeps the block's holder as it is until the turn ends, or says why it cannot move.
  public var seize: (Address) -> Refusal? = { _ in nil }
  public var moved: (_ from: Address, _ to: Address) -> Void = { _, _ in }
  /// The blocks that can move, of those that have been on no stream but the default. With this, it
  /// need not report operators until a plan is needed.
  public var list: (() -> [MovableBlock])?

  public init() {}
}

/// How much a client should follow.
public enum Observation: Int32, Comparable, Sendable {
  case nothing
  /// Enough to know later that the present blocks may move.
  case addresses
  /// Blocks may move, but only unusual uses of them need be reported.
  case tensors
  case operators

  public static func < (left: Self, right: Self) -> Bool { left.rawValue < right.rawValue }
}

public struct MovableBlock {
  var address: Address
  var birth: Int
  /// It is in no operator just now.
  var isIdle: Bool

  public init(address: Address, birth: Int, isIdle: Bool) {
    (self.address, self.birth, self.isIdle) = (address, birth, isIdle)
  }
}

public enum Refusal: Sendable { case forNow, forGood }

/// What a pager has done since it was made.
public struct Totals: Sendable {
  public var fetched = 0
  public var written = 0
  /// Bytes that operators used while they were offloaded.
  public var reachedOffloaded = 0
  public var adopted = 0
  public var waitedNanoseconds = 0
  /// The operators with large blocks in the step that it last found, or 0.
  public var period = 0
  /// The bytes that could not move, by the reason, when they were the most.
  public var pinned: [String: Int] = [:]

  public init() {}
}
