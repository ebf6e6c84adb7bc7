/// A device's sizes and costs. The core goes by these and by its abilities, never by its name.
public struct DeviceTraits: Sendable {
  /// A driver call costs the same for a page of any size. Beyond this, part pages waste over 1%.
  public static var cudaPageSize: Int { 4.mebibytes }

  /// torch's own. macOS ends a process that swaps too much, whatever room its disk has.
  public static var metalCap: Double { 1.7 }

  public var name: String
  /// RAM, GPU memory or the recommended working set: what percentages and watermarks scale.
  public var size: Int
  public var maxBufferLength: Int
  /// Of block offsets and sizes. A power of two.
  public var alignment: Int
  /// The unit of heap sizes and of commits. A power of two.
  public var pageSize: Int
  public var costs: Costs
  /// As a multiple of `size`: the most that the process may hold on the device unless a setting says
  /// more. Where there is one, memory that is not the allocator's counts against any cap.
  public var defaultCap: Double?
  /// Every heap is one plain buffer, so it cannot be split.
  public var oneBlockPerHeap = false
  /// Whether its resident memory counts in `SharedRAM`.
  public var takesSystemRAM = false
  /// Nothing caches spilled memory, so it matters which blocks go there.
  public var paysForEachSpilledAccess = false

  public init(
    name: String, size: Int, maxBufferLength: Int, alignment: Int, pageSize: Int, costs: Costs
  ) {
    self.name = name
    self.size = size
    self.maxBufferLength = maxBufferLength
    self.alignment = alignment
    self.pageSize = pageSize
    self.costs = costs
  }
}
