import CSystem
import HeapCore

/// The file behind a spill heap, or behind adopted mappings.
final class SpillFile {
  private(set) var file: KeptFile
  /// False for an inherited snapshot. That is mapped privately, and never changes.
  private(set) var isShared: Bool
  /// Whether the file system dates the file before it lets a write through a fresh mapping land.
  private(set) var datesWrites = false
  /// The copy that the latest children have, or that the next will get.
  var snapshot: Snapshot?

  /// A new, empty one.
  init(in folder: SpillFolder, system: System) throws(DeviceError) {
    (file, isShared) = (try folder.openFile(), true)
    datesWrites = file.descriptor.map(system.datesWrites) ?? false
  }

  init(inheriting file: KeptFile) { (self.file, isShared) = (file, false) }

  /// Its mappings now show another file, at the same offsets.
  func replace(with copy: KeptFile, isShared: Bool) {
    (file, self.isShared, datesWrites, snapshot) = (copy, isShared, false, nil)
  }
}

/// The addresses that show a spill file's live contents.
struct MappedFile {
  /// One mapping, or part of one.
  struct Span {
    var bytes: Range<Address>
    var offset: Int
    /// The parts that are in use.
    var runs: [Range<Address>]

    func offsets(of part: Range<Address>) -> Range<Int> {
      let start = offset + Int(part.lowerBound - bytes.lowerBound)
      return start..<start + part.count
    }
  }

  var spillFile: SpillFile
  var spans: [Span]
  /// The addresses are the program's, and it may unmap them at any time.
  var isAdopted: Bool

  var usedOffsets: [Range<Int>] { spans.flatMap { span in span.runs.map(span.offsets) } }
}
