import HeapCore

/// A clock, and a link that takes time by it. With these a replay says how long paging would take.
///
/// The program runs ahead of the device until the queue is full, or it is kept busy mapping pages.
public final class VirtualLink {
  /// In bytes a nanosecond.
  public struct Rates: Sendable {
    public var fetch: Double
    public var eviction: Double
    /// The most for each direction while the other is busy.
    public var both: Double
    /// Of a copy that stays on the device.
    public var within: Double

    /// Measured on an H100.
    public static var pcie: Rates { Rates(fetch: 46, eviction: 55, both: 35, within: 1200) }
  }

  /// The most that the program takes to queue one piece of work, with the small ones around it.
  private static var launchNanoseconds: Int { 90_000 }
  /// The driver lets about this many pieces of work queue.
  private static var queueLength: Int { 1024 }
  /// What it takes to start a copy, and later to put the stream behind it.
  static var copyingNanoseconds: Int { 30_000 }

  public let rates: Rates
  public private(set) var programTime = 0
  /// When all the work that is queued will have ended.
  public private(set) var deviceTime = 0
  private var busyUntil = [0, 0]
  /// When each piece of queued work will end, oldest first.
  private var ends: ArraySlice<Int> = []

  public init(_ rates: Rates) { self.rates = rates }

  /// Measured on a full H200, where most addresses must first lose another page. The driver is far
  /// slower while a copy to the host is running.
  var mappingNanoseconds: Int {
    busyUntil[Direction.eviction.rawValue] > programTime ? 380_000 : 70_000
  }

  public func work(nanoseconds: Int) {
    deviceTime = min(max(deviceTime, programTime) + min(nanoseconds, unlimited), unlimited)
    delayProgram(by: min(nanoseconds, Self.launchNanoseconds))
    ends.append(deviceTime)
    if ends.count > Self.queueLength { programTime = max(programTime, ends.removeFirst()) }
  }

  func delayProgram(by nanoseconds: Int) { programTime = min(programTime + nanoseconds, unlimited) }

  /// Returns when the move will end. It begins after the work that is queued.
  func start(_ direction: Direction, bytes: Int) -> Int {
    let (line, rate) = (direction.rawValue, direction == .fetch ? rates.fetch : rates.eviction)
    let (start, shared) = (max(deviceTime, programTime, busyUntil[line]), min(rate, rates.both))
    let slowBytes = min(Double(bytes), Double(max(0, busyUntil[1 - line] - start)) * shared)
    let duration = slowBytes / shared + (Double(bytes) - slowBytes) / rate
    busyUntil[line] = min(start + Int(duration), unlimited)
    return busyUntil[line]
  }

  /// Returns how long the device stands idle.
  func stallDevice(until end: Int) -> Int {
    defer { deviceTime = max(deviceTime, end) }
    return max(0, end - max(deviceTime, programTime))
  }

  func waitForDevice() { programTime = max(programTime, deviceTime) }
}
