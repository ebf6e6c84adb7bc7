/// When a reclaimer that has stopped watching wants to hear of a request again.
public struct Alarm: Sendable {
  /// Each has one of its own.
  public enum Purpose: Sendable { case paging, recording }

  /// It stays silent below these live bytes, unless the limit is passed.
  public var live: Int
  /// And up to this share of the limit, whatever that is by then.
  public var share: Double
  /// Memory outside the heaps that counts towards passing the limit.
  public var beside: Int

  public init(live: Int, share: Double, beside: Int) {
    (self.live, self.share, self.beside) = (live, share, beside)
  }

  public func rings(at bytes: Int, limit: Int) -> Bool {
    bytes + beside > limit || bytes >= live && Double(bytes) > share * Double(limit)
  }
}
