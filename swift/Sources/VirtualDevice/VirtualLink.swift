import HeapCore

/// A clock, and a link that takes time by it. With these a replay says how long paging would take.
///
/// The program takes no time to queue its work, and runs ahead of the device until it waits.
public final class VirtualLink {
  /// In bytes a nanosecond.
  public struct Rates: Sendable {
    public var fetch: Double
    public var eviction: Double
    /// The most for each direction while the other is busy.
    public var both: Double

    /// Measured on an H100.
    public static var pcie: Rates { Rates(fetch: 40, eviction: 55, both: 35) }
  }

  public let rates: Rates
  /// When all the work that is queued will have ended.
  public private(set) var deviceTime = 0
  private var busyUntil = [0, 0]

  public init(_ rates: Rates) { self.rates = rates }

  public func work(nanoseconds: Int) {
    deviceTime = min(deviceTime + min(nanoseconds, unlimited), unlimited)
  }

  /// Returns when the move will end. It begins after the work that is queued.
  func start(_ direction: Direction, bytes: Int) -> Int {
    let (line, rate) = (direction.rawValue, direction == .fetch ? rates.fetch : rates.eviction)
    let (start, shared) = (max(deviceTime, busyUntil[line]), min(rate, rates.both))
    let slowBytes = min(Double(bytes), Double(max(0, busyUntil[1 - line] - start)) * shared)
    let duration = slowBytes / shared + (Double(bytes) - slowBytes) / rate
    busyUntil[line] = min(start + Int(duration), unlimited)
    return busyUntil[line]
  }

  /// Returns how long the device stands idle.
  func wait(until end: Int) -> Int {
    defer { deviceTime = max(deviceTime, end) }
    return max(0, end - deviceTime)
  }
}
