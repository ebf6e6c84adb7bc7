/// What a caller holds a block by: a pointer, or a buffer object.
public typealias Address = UInt
public typealias Stream = UInt64
public typealias Pool = UInt64
public typealias Fence = UInt64

public enum Backing: Sendable {
  /// The device's own memory, within the limit.
  case resident
  /// Slower memory past the limit.
  case spill
}

/// A heap as its device knows it.
public struct DeviceHeap: Sendable {
  /// The address of offset 0. With buffer objects, any value that identifies the heap.
  public var base: Address
  public var size: Int
  public var backing: Backing

  public init(base: Address, size: Int, backing: Backing) {
    self.base = base
    self.size = size
    self.backing = backing
  }

  public func holds(_ address: Address) -> Bool { address &- base < size }
}

/// A range of bytes in a heap.
public struct Extent: Sendable {
  public var heap: DeviceHeap
  public var offset: Int
  public var length: Int

  public var start: Address { heap.base + Address(offset) }

  public func holds(_ address: Address) -> Bool { address &- start < length }

  public init(heap: DeviceHeap, offset: Int, length: Int) {
    self.heap = heap
    self.offset = offset
    self.length = length
  }
}

public struct DeviceError: Error {
  /// A clause that can end a sentence for the user.
  public var cause: String

  public init(_ cause: String) { self.cause = cause }
}
