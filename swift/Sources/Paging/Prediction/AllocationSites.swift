import HeapCore

/// Learns, from large requests alone, which places in a program make the blocks that last until its
/// peak. It needs no operators. Time is counted in bytes allocated.
struct AllocationSites {
  /// A place in the program, known by the pattern of the requests that lead up to it: one byte for
  /// each of the last eight. No size is part of it, so it holds when shapes change.
  typealias Site = UInt64

  /// One rise past the limit, and the fall after it.
  struct Cycle {
    /// The sites whose blocks could not move, and were live at the peak.
    var lasting: [(site: Site, bytes: Int, largest: Int, feedsElementwise: Bool)]
    var trough: Int
    var peak: Int
    /// The first is seen only from the limit on, which is too little to plan by.
    var isWhole: Bool
  }

  private struct Block {
    var site: Site
    var size: Int
    var birth: Int
    var serial: Int
    var isMarked: Bool
  }

  /// What one site did in this cycle.
  private struct Record {
    /// Lasting bytes that could not move, less all others.
    var balance = 0
    /// How often the next request had the same size, less how often it did not. A block followed by
    /// one of its own size is usually an elementwise kernel's input.
    var sameSizeLead = 0
    var largest = 0
    var bytesAtPeak = 0
    var peakTime = 0
  }

  /// Of the live blocks that the caller has marked.
  private(set) var markedBytes = 0
  private var blocks: [Address: Block] = [:]
  private var records: [Site: Record] = [:]

  private var pattern: Site = 0
  private var latest = (site: Site(0), size: 0)
  private var serial = 0
  private var clock = 0

  private var isCycleWhole = false
  private var cycleStart = 0
  private var lastOverLimit = 0
  private var trough = Int.max
  private var peak = (used: 0, time: 0)

  /// Of the next request.
  func site(of size: Int) -> Site {
    pattern << 8 | (size < latest.size ? 1 : size == latest.size ? 2 : 3)
  }

  func isObsolete(limit: Int) -> Bool {
    (clock - lastOverLimit) / Tuning.cyclesUntilObsolete > limit
  }

  mutating func noteAllocation(_ change: Change, isMarked: Bool) {
    let size = change.size
    records[latest.site, default: Record()].sameSizeLead += size == latest.size ? 1 : -1
    pattern = site(of: size)
    (latest, serial, clock) = ((pattern, size), serial + 1, clock + size)
    if isMarked { markedBytes += size }
    blocks[change.address] = Block(
      site: pattern, size: size, birth: clock, serial: serial, isMarked: isMarked)
    if change.used > peak.used { peak = (change.used, clock) }
    trough = min(trough, change.used - size)
  }

  mutating func noteMove(from old: Address, to new: Address) {
    if let block = blocks.removeValue(forKey: old) { blocks[new] = block }
  }

  /// Returns the cycle that this ends, if that passed the limit.
  mutating func noteFree(_ change: Change, limit: Int, isMovable: (Address) -> Bool) -> Cycle? {
    guard let block = blocks.removeValue(forKey: change.address) else { return nil }
    pattern = pattern << 8 | Site(4 + min(serial - block.serial, 16))
    if block.isMarked { markedBytes -= block.size }
    record(block, isMovable: isMovable(change.address), limit: limit)
    let hasFallen = peak.used > limit && change.used <= limit / 4 * 3
    guard hasFallen || (clock - cycleStart) / Tuning.longestCycle > limit else { return nil }
    defer {
      records.removeAll(keepingCapacity: true)
      (isCycleWhole, cycleStart, trough, peak) = (true, clock, .max, (0, 0))
    }
    guard peak.used > limit else { return nil }
    lastOverLimit = clock
    // Blocks from earlier cycles, such as weights, will not be asked for again.
    for (address, block) in blocks where block.birth > cycleStart {
      record(block, isMovable: isMovable(address), limit: limit)
    }
    let lasting = records.filter { $0.value.balance > 0 && $0.value.peakTime == peak.time }
    return Cycle(
      lasting: lasting.map { ($0, $1.bytesAtPeak, $1.largest, $1.sameSizeLead > 0) },
      trough: trough, peak: peak.used, isWhole: isCycleWhole)
  }

  private mutating func record(_ block: Block, isMovable: Bool, limit: Int) {
    var record = records[block.site] ?? Record()
    let isLasting = clock - block.birth >= limit / Tuning.lastingDivisor
    record.balance += isLasting && !isMovable ? block.size : -block.size
    if block.birth <= peak.time {
      if record.peakTime != peak.time { (record.bytesAtPeak, record.largest) = (0, 0) }
      record.peakTime = peak.time
      record.bytesAtPeak += block.size
      record.largest = max(record.largest, block.size)
    }
    records[block.site] = record
  }
}
