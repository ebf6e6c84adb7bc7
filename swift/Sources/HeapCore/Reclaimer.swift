/// A client that can make room by moving live blocks, and that chooses which new ones spill.
public protocol Reclaimer: AnyObject {
  /// Runs on the requesting thread, without the allocator's lock.
  func makeRoom(for demand: Demand) -> Remedy
}

/// A request, as a `Reclaimer` sees it.
public struct Demand {
  public enum Need: Sendable {
    /// Nothing is short yet. The reclaimer asked to hear of such a request.
    case notice
    /// There is room, but only in scattered pages.
    case contiguousRoom
    case room
  }

  public let need: Need
  public let counts: Stats
  /// False where moving live blocks is forbidden just now, or could not help.
  public let mayMoveBlocks: Bool
  let request: Request

  public var size: Int { request.size }
  public var requested: Int { request.requested }
  public var isInPrivatePool: Bool { request.pool != 0 }
}

public enum Remedy: Equatable, Sendable {
  /// The request goes on as it would with no reclaimer.
  case none
  /// Blocks have moved, so it starts again.
  case retry
  /// It goes past the limit, all but its first `residentBytes`.
  case spill(residentBytes: Int)
}
