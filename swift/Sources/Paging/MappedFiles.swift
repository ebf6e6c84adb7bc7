import HeapCore

/// The large blocks that are private mappings of files, as pretrained weights are.
struct MappedFiles {
  private enum Backing { case file, anonymous, spillFile }

  private var blocks: [Address: (size: Int, backing: Backing)] = [:]
  /// Those that can page.
  private(set) var fileBytes = 0
  /// Those that were written where they lay.
  private(set) var anonymousBytes = 0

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

  /// The bytes that could not page if the block were written where it lies. Nil if it is adopted.
  func anonymousBytes(afterWriting address: Address) -> Int? {
    guard let (size, backing) = blocks[address], backing != .spillFile else { return nil }
    return anonymousBytes + (backing == .file ? size : 0)
  }

  mutating func noteWrite(to address: Address, isAdopted: Bool) {
    guard let size = blocks[address]?.size else { return }
    remove(address)
    blocks[address] = (size, isAdopted ? .spillFile : .anonymous)
    if isAdopted { fileBytes += size } else { anonymousBytes += size }
  }
}
