import CSystem

extension Int {
  @inlinable public var kibibytes: Int { self << 10 }
  @inlinable public var mebibytes: Int { self << 20 }
  @inlinable public var gibibytes: Int { self << 30 }

  /// `unit` is a power of two. Sizes are far below `Int.max`, so this cannot overflow.
  @inlinable public func roundedUp(to unit: Int) -> Int { (self &+ unit &- 1) & ~(unit &- 1) }
  @inlinable public func roundedDown(to unit: Int) -> Int { self & ~(unit &- 1) }

  /// The position of the highest set bit.
  @inline(__always) var log2: Int { Int.bitWidth &- 1 &- leadingZeroBitCount }

  /// Such as "1.50 GiB" or "2 GiB".
  public var asBytes: String {
    guard self >= 1024 else { return "\(self) bytes" }
    let scale = log2 / 10
    let hundredths = Int(Double(self) / Double(1 << (10 * scale)) * 100 + 0.5)
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][scale - 1]
    if hundredths % 100 == 0 { return "\(hundredths / 100) \(unit)" }
    return "\(hundredths / 100).\(hundredths % 100 / 10)\(hundredths % 10) \(unit)"
  }
}

/// No size or limit inside the allocator is larger, which leaves room to add several.
public let unlimited = 1 << 60

public func monotonicNanoseconds() -> Int {
  var time = timespec()
  clock_gettime(sys_monotonic_clock(), &time)
  return time.tv_sec * 1_000_000_000 + time.tv_nsec
}
