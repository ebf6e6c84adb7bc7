/// The live blocks that must keep their addresses, by the first reason that was given for each.
struct Pins {
  private var blocks: [BlockID: (size: Int, reason: String)] = [:]
  private var bytes: [String: Int] = [:]
  private var (total, mostTotal) = (0, 0)
  private(set) var atPeak: [String: Int] = [:]

  mutating func add(_ block: BlockID, size: Int, reason: String) {
    guard blocks[block] == nil else { return }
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

  mutating func forgetBlocks() { (blocks, bytes, total) = ([:], [:], 0) }
}
