/// Chooses which blocks spill, where every access to a spilled block is slow.
///
/// Spilling whatever comes after the limit sends over the blocks that cost the most for the room
/// they save: temporaries, and small weights that a kernel reads many times. So the planner watches
/// one rise and fall of a program that repeats itself, and in the next it spills large, lasting
/// blocks early enough that all the others fit.
///
/// It sees only large requests. Time is counted in bytes allocated.
struct SpillPlanner {
  /// A place in the program, known by the pattern of the requests that lead up to it: one byte for
  /// each of the last eight. No size is part of it, so it holds when shapes change.
  typealias Site = UInt64

  private struct Watched {
    var site: Site
    var size: Int
    var birth: Int
    var serial: Int
    /// Whether it is one of the plan's blocks that stayed resident.
    var usesAllowance: Bool
  }

  /// What one site did in this cycle.
  private struct Record {
    /// Lasting bytes less brief ones.
    var balance = 0
    /// How often the next request had the same size, less how often it did not.
    var sameSizeLead = 0
    var largest = 0
    var bytesAtPeak = 0
    var peakTime = 0

    /// A block followed by one of its own size is usually an elementwise kernel's input, which is
    /// read once. A matrix product reads its operands over and over, and the smaller ones most.
    var merit: Int { sameSizeLead > 0 ? 4 * largest : largest }
  }

  private struct Plan {
    /// The sites that may spill, each with the size of its blocks when the plan was made.
    var sizes: [Site: Int] = [:]
    /// What was live throughout, and what else had to be resident at the peak.
    var base = 0
    var others = 0
  }

  private var watched: [Address: Watched] = [:]
  private var records: [Site: Record] = [:]
  private var plan = Plan()
  private var allowanceUsed = 0

  private var pattern: Site = 0
  private var latest = (site: Site(0), size: 0)
  private var serial = 0
  private var clock = 0

  /// The first cycle is watched only from the limit on, which is too little to plan by.
  private var isCycleWhole = false
  private var cycleStart = 0
  private var lastOverLimit = 0
  private var recentExcess = 0
  private var trough = Int.max
  private var peak = (used: 0, time: 0)

  func shouldSpill(_ size: Int, limit: Int) -> Bool {
    guard let plannedSize = plan.sizes[site(of: size)] else { return false }
    // The rest of this rise is taken to scale as this block does.
    let others = min(Double(plan.others) * Double(size) / Double(plannedSize), Double(limit))
    let lostToPartPages = limit / 128
    return allowanceUsed + size > limit - lostToPartPages - plan.base - Int(others)
  }

  /// Whether the program has stayed within the limit for so long that watching is a waste.
  func isObsolete(limit: Int) -> Bool { (clock - lastOverLimit) / 64 > limit }

  /// `used` counts the new block, and all others of any size and backing.
  mutating func noteAllocation(at address: Address, size: Int, isSpilled: Bool, used: Int) {
    records[latest.site, default: Record()].sameSizeLead += size == latest.size ? 1 : -1
    pattern = site(of: size)
    (latest, serial, clock) = ((pattern, size), serial + 1, clock + size)
    let usesAllowance = !isSpilled && plan.sizes[pattern] != nil
    if usesAllowance { allowanceUsed += size }
    watched[address] = Watched(
      site: pattern, size: size, birth: clock, serial: serial, usesAllowance: usesAllowance)
    if used > peak.used { peak = (used, clock) }
    trough = min(trough, used - size)
  }

  /// `used` still counts the block.
  mutating func noteFree(at address: Address, used: Int, limit: Int) {
    guard let block = watched.removeValue(forKey: address) else { return }
    pattern = pattern << 8 | Site(4 + min(serial - block.serial, 16))
    if block.usesAllowance { allowanceUsed -= block.size }
    record(block, limit: limit)
    let hasFallen = peak.used > limit && used <= limit / 4 * 3
    if hasFallen || (clock - cycleStart) / 16 > limit { endCycle(limit: limit) }
  }

  private func site(of size: Int) -> Site {
    pattern << 8 | (size < latest.size ? 1 : size == latest.size ? 2 : 3)
  }

  private mutating func record(_ block: Watched, limit: Int) {
    var record = records[block.site] ?? Record()
    record.balance += clock - block.birth >= limit / 8 ? block.size : -block.size
    if block.birth <= peak.time {
      if record.peakTime != peak.time { (record.bytesAtPeak, record.largest) = (0, 0) }
      record.peakTime = peak.time
      record.bytesAtPeak += block.size
      record.largest = max(record.largest, block.size)
    }
    records[block.site] = record
  }

  private mutating func endCycle(limit: Int) {
    if peak.used > limit {
      // Blocks from earlier cycles, such as weights, will not be asked for again.
      for block in watched.values where block.birth > cycleStart { record(block, limit: limit) }
      recentExcess = max(peak.used - limit, recentExcess / 8 * 7)
      if isCycleWhole { plan = makePlan(excess: recentExcess) }
      lastOverLimit = clock
    }
    records.removeAll(keepingCapacity: true)
    (isCycleWhole, cycleStart, trough, peak) = (true, clock, .max, (0, 0))
  }

  /// Takes the lasting blocks of most merit, with a margin for a larger next rise.
  private func makePlan(excess: Int) -> Plan {
    let lasting = records.filter { $0.value.balance > 0 && $0.value.peakTime == peak.time }
    var (plan, chosen, lowest) = (Plan(base: min(trough, peak.used)), 0, Int.max)
    for (site, record) in lasting.sorted(by: { $0.value.merit > $1.value.merit }) {
      if chosen >= excess + excess / 8 && record.merit < lowest { break }
      plan.sizes[site] = record.largest
      (chosen, lowest) = (chosen + record.bytesAtPeak, record.merit)
    }
    plan.others = max(0, peak.used - plan.base - chosen)
    return plan
  }
}
