/// The large blocks that are private mappings of files, as a checkpoint's weights are.
struct Checkpoints {
  private enum Backing { case file, anonymous, spillFile }

  private var blocks: [Address: (size: Int, backing: Backing)] = [:]
  /// Those that can page.
  private(set) var fileBytes = 0
  /// Those that were written where they lay.
  private(set) var anonymousBytes = 0
  private(set) var adoptedBytes = 0

  var isEmpty: Bool { blocks.isEmpty }

  func contains(_ address: Address) -> Bool { blocks[address] != nil }

  mutating func add(_ address: Address, size: Int) {
    blocks[address] = (size, .file)
    fileBytes += size
  }

  mutating func remove(_ address: Address) {
    guard let (size, backing) = blocks.removeValue(forKey: address) else { return }
    if backing == .anonymous { anonymousBytes -= size } else { fileBytes -= size }
  }

  mutating func forgetBlocks() { (blocks, fileBytes, anonymousBytes) = ([:], 0, 0) }

  /// Before all of a block is written. It is adopted if it would take the written ones past `room`.
  /// Returns whether it can page afterwards.
  mutating func willWrite(_ address: Address, room: Int, _ allocator: Allocator) -> Bool {
    guard let (size, old) = blocks[address], old != .spillFile else { return true }
    remove(address)
    let isAdopted =
      anonymousBytes + size > room && allocator.adopt(address..<address + Address(size))
    blocks[address] = (size, isAdopted ? .spillFile : .anonymous)
    if isAdopted { (fileBytes, adoptedBytes) = (fileBytes + size, adoptedBytes + size) }
    if !isAdopted { anonymousBytes += size }
    return isAdopted
  }
}
