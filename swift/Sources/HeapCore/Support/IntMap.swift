/// A dictionary for addresses and serial numbers, by open addressing. It is asked about each of an
/// operator's tensors, where the standard one would spend most of its time hashing.
public struct IntMap<Key: FixedWidthInteger, Value> {
  public typealias Element = (key: Key, value: Value)

  /// At most half full.
  @usableFromInline var slots: ContiguousArray<Element?> = [nil, nil]
  @usableFromInline var filled = 0

  @inlinable public init() {}

  @inlinable public var count: Int { filled }
  @inlinable public var isEmpty: Bool { filled == 0 }
  @inlinable public var keys: [Key] { map { $0.key } }

  /// Only a new key can make it allocate.
  @inlinable public subscript(key: Key) -> Value? {
    get { slots[slot(for: key)]?.value }
    set {
      var slot = slot(for: key)
      guard let newValue else { return slots[slot] == nil ? () : remove(at: slot) }
      if slots[slot] == nil {
        filled += 1
        if 2 * filled > slots.count { slot = growing(for: key) }
      }
      slots[slot] = (key, newValue)
    }
  }

  @inlinable @discardableResult
  public mutating func removeValue(forKey key: Key) -> Value? {
    let slot = slot(for: key)
    guard let value = slots[slot]?.value else { return nil }
    remove(at: slot)
    return value
  }

  @inlinable func home(of key: Key) -> Int {
    let mixed = UInt(truncatingIfNeeded: key) &* 0x9E37_79B9_7F4A_7C15
    return Int(truncatingIfNeeded: mixed &>> (slots.count &- 1).leadingZeroBitCount)
  }

  @inlinable func slot(for key: Key) -> Int {
    var slot = home(of: key)
    while let other = slots[slot]?.key, other != key { slot = (slot &+ 1) & (slots.count &- 1) }
    return slot
  }

  /// Shifts later entries back over the gap, so that no tombstones build up.
  @inlinable mutating func remove(at slot: Int) {
    let mask = slots.count &- 1
    var (gap, probe) = (slot, (slot &+ 1) & mask)
    while let key = slots[probe]?.key {
      if (probe &- home(of: key)) & mask >= (probe &- gap) & mask {
        slots[gap] = slots[probe]
        gap = probe
      }
      probe = (probe &+ 1) & mask
    }
    slots[gap] = nil
    filled -= 1
  }

  /// Returns the key's slot afterwards.
  @inlinable mutating func growing(for key: Key) -> Int {
    let old = exchange(&slots, with: ContiguousArray(repeating: nil, count: 2 * slots.count))
    for case let element? in old { slots[slot(for: element.key)] = element }
    return slot(for: key)
  }
}

extension IntMap: Sequence {
  public struct Iterator: IteratorProtocol {
    @usableFromInline var slots: ContiguousArray<Element?>.Iterator

    @inlinable init(_ slots: ContiguousArray<Element?>) { self.slots = slots.makeIterator() }

    @inlinable public mutating func next() -> Element? {
      while let slot = slots.next() { if let slot { return slot } }
      return nil
    }
  }

  @inlinable public func makeIterator() -> Iterator { Iterator(slots) }
}

/// The same, with keys alone.
public struct IntSet<Key: FixedWidthInteger> {
  @usableFromInline var members = IntMap<Key, Void>()

  @inlinable public init(_ keys: [Key] = []) { for key in keys { insert(key) } }

  @inlinable public var count: Int { members.count }
  @inlinable public var isEmpty: Bool { members.isEmpty }
  @inlinable public var all: [Key] { members.keys }

  @inlinable public func contains(_ key: Key) -> Bool { members[key] != nil }

  /// False if it was there already.
  @inlinable @discardableResult
  public mutating func insert(_ key: Key) -> Bool {
    guard !contains(key) else { return false }
    members[key] = ()
    return true
  }

  /// False if it was not there.
  @inlinable @discardableResult
  public mutating func remove(_ key: Key) -> Bool { members.removeValue(forKey: key) != nil }

  @inlinable public mutating func removeAll() { if !isEmpty { members = IntMap() } }
}
