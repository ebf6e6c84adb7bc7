import HeapCore

/// One large storage of an operator.
public struct Use {
  public enum Origin: Int32, Sendable {
    /// A private mapping of a file. The client says when it ends.
    case file = 1
    case other
  }

  public var address: Address
  public var size: Int
  /// How many bytes the operator reads or writes there.
  public var reached: Int
  public var isWritten = false
  /// Nobody knows that the operator does not write it.
  public var mayBeWritten = false
  /// The operator made it. Only such a block's address can ever change.
  public var isNew = false
  /// Why its address must never change again, if that is so.
  public var pinReason: String?
  /// Set by the pager, if it looked, for memory that is not the allocator's.
  public var origin: Origin?
  /// Set by the pager too. Unlike the address, it still holds after a move.
  var block: BlockID?

  public init(address: Address, size: Int, reached: Int) {
    (self.address, self.size, self.reached) = (address, size, reached)
  }

  var passes: Int { min(max(1, reached / max(1, size)), Int(UInt8.max)) }
  /// A partial read costs less where the block lies than fetching all of it would.
  var isWhole: Bool { reached >= size / 2 }
  var bytes: Range<Address> { address..<address + Address(size) }
}

/// How an operator goes through one of its tensors.
public enum AccessPattern {
  case once
  /// It takes a few rows, as an embedding lookup does.
  case partial
  /// It multiplies the tensor by that many rows. Each row needs only one of its `matrices`.
  case product(rows: Int, matrices: Int)
  case repeated

  /// How many bytes would cross a link, if a tensor of `bytes` were read where it lay.
  public func reach(of bytes: Int) -> Int {
    let bytes = min(bytes, unlimited / Tuning.mostPasses)
    switch self {
    case .once: return bytes
    case .partial: return 0
    case .product(let rows, let matrices) where rows < matrices: return bytes / matrices * rows
    case .product(let rows, _): return bytes * min(1 + rows / Tuning.rowsPerPass, Tuning.mostPasses)
    case .repeated: return bytes * Tuning.mostPasses
    }
  }
}
