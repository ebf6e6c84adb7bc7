/// Notices when the cache, and not need, would take the whole process to a new peak.
struct ProcessWatch {
  /// The most that the process would have taken with no cache.
  private var need = 0
  private var lastSize = 0
  /// The process less our own memory, as last seen and at its highest.
  private var lastRest = unlimited
  private var highestRest = 0
  private var lastHeld: Int
  /// New pages take no RAM until they are touched, so `lastRest` may be too low by this much.
  private var untouched = 0
  /// The most that has been used: since the last look, since the cache last gave way, and ever.
  private var usedSinceLook = 0
  private var usedSinceGiving = 0
  private var mostUsed = 0
  /// What was used when the cache last gave way, and at the peak before that.
  private var gaveWay: (used: Int, peak: Int)?
  private var regrets = 0

  init(held: Int = 0) { lastHeld = held }

  var leeway: Int { max(Tuning.processLeeway.bytes, need / Tuning.processLeeway.divisor) }

  /// In nanoseconds.
  var interval: Int { leeway / Tuning.bytesPerNanosecond }

  @inline(__always)
  mutating func note(used: Int) { usedSinceLook = max(usedSinceLook, used) }

  /// Whether the process has grown enough to call for `surplus`.
  mutating func hasGrown(to size: Int) -> Bool {
    lastSize = min(lastSize, size)
    return size > lastSize + leeway / 4
  }

  /// How many cached bytes should go back.
  mutating func surplus(process size: Int, held: Int, used: Int, pageSize: Int) -> Int {
    let recent = max(usedSinceLook, used)
    (usedSinceGiving, mostUsed) = (max(usedSinceGiving, recent), max(mostUsed, recent))
    // What is held beyond the peak is the budget's choice, and counts as needed.
    let rest = size - min(held, mostUsed)
    need = max(need, rest + used, min(rest, lastRest + untouched) + recent)
    untouched = max(0, min(used, untouched + min(held - lastHeld, lastRest - rest)))
    lastHeld = held
    (lastSize, lastRest, highestRest, usedSinceLook) = (size, rest, max(highestRest, rest), used)
    guard size > need + leeway else { return 0 }

    var peak = gaveWay?.peak ?? 0
    if usedSinceGiving > (gaveWay?.used ?? 0) + leeway / 2 {
      regrets = abs(usedSinceGiving - peak) <= pageSize ? regrets + 1 : 0
      peak = usedSinceGiving
    }
    (gaveWay, usedSinceGiving) = ((used, peak), used)
    if regrets >= Tuning.mostRegrets { need = max(need, highestRest + peak) }
    return max(0, size - need)
  }

  /// Tells it how much of the surplus went back.
  mutating func noteReleased(_ bytes: Int) {
    (lastSize, lastHeld) = (lastSize - bytes, lastHeld - bytes)
  }
}
