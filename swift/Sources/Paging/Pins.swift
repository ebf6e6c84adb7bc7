import HeapCore

/// The live blocks that must keep their addresses, by the first reason that was given for each.
struct Pins {
  private var blocks = IntMap<BlockID, (size: Int, reason: String)>()
  private(set) var bytes: [String: Int] = [:]
  private var (total, mostTotal) = (0, 0)
  private(set) var atPeak: [String: Int] = [:]

  func contains(_ block: BlockID) -> Bool { blocks[block] != nil }

  mutating func add(_ block: BlockID, size: Int, reason: String) {
    blocks[block] = (size, reason)
    bytes[reason, default: 0] += size
    total += size
    if total > mostTotal { (mostTotal, atPeak) = (total, bytes) }
  }

  mutating func remove(_ block: BlockID) {
    guard let (size, reason) = blocks.removeValue(forKey: block) else { return }
    bytes[reason] = bytes[reason].flatMap { $0 > size ? $0 - size : nil }
    total -= size
  }

  mutating func forgetBlocks() { (blocks, bytes, total) = (IntMap(), [:], 0) }
}
