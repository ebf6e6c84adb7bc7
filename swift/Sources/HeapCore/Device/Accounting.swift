/// Something that bounds a device's capacity, such as its size or a cgroup's limit.
public struct Bound: Sendable {
  public var name: String
  public var total: Int
  /// What is kept free of it.
  public var reserve: Int
  /// How to make it larger, if a user can.
  public var remedy: String?
  /// Whether spilled memory counts against it too, so that paging cannot pass it.
  public var countsSpill = false

  public init(name: String, total: Int, reserve: Int = 0, remedy: String? = nil) {
    (self.name, self.total, self.reserve, self.remedy) = (name, total, reserve, remedy)
  }
}

/// The memory in use on a device that is not the allocator's, by kind.
public struct Outside: Sendable {
  public var anonymous = 0
  public var files = 0
  public var shared = 0
  /// A GPU's driver gives only a sum.
  public var driver = 0

  public init(driver: Int = 0) { self.driver = driver }
}

/// It can say where the memory that the allocator cannot have has gone.
public protocol Accounting: Device {
  /// What the latest `capacity` came from.
  var bound: Bound { get }

  /// `heaps` cover all the memory that the allocator holds, of which `resident` is not spilled.
  func outside(heaps: [Extent], resident: Int) -> Outside
}

/// The resident bytes at which the process would reach its bounds themselves, reserves and all.
public struct Ceilings: Sendable {
  /// Of those that count memory as it is touched, such as RAM.
  public var touched = unlimited
  /// Of those that count it as it is mapped, such as `RLIMIT_DATA`.
  public var mapped = unlimited
  /// Whether one counts addresses that have no memory behind them.
  public var countsAddresses = false

  public init() {}
}

/// It shares its bounds with the rest of the process, and its capacity leaves a reserve for that.
public protocol Reserving: Device {
  /// As of the latest `capacity`.
  var ceilings: Ceilings { get }

  /// Makes the next `capacity` ask the system, and not repeat a recent answer.
  func forgetCapacity()
  /// What `capacity` would be for a program that used the reserve too, and any swap.
  func capacityIntoReserve(resident: Int) -> Int
}
