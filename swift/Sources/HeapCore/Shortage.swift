/// What is known when memory runs short, and the words for it: what happened, why, and what to do.
struct Shortage {
  private static var keptTensors: String { "tensors that are kept from step to step" }

  static var howToExplain: String { "`metalheap run --explain` names the lines that hold memory." }

  var request: Request
  var stats: Stats
  var settings: Settings
  var traits: DeviceTraits
  var hardLimit: Int
  /// What the device could hold, and what that comes from.
  var capacity: Int
  var bound: Bound
  var trend = Trend.peak
  var hasRecomputed = false

  /// How much less would have to be live for the request to fit.
  var shortfall: Int { stats.live + request.size - (isCapped ? hardLimit : stats.limit) }

  /// `refusal` is the device's, or why paging failed, and `remedy` would mend that.
  func outOfMemory(refusal: String?, remedy: String?) -> String {
    let pages = settings.permitExceedingSystemRAM && !isCapped
    let isOff = !settings.permitExceedingSystemRAM && !isCapped
    let remedy = (pages ? remedy : nil) ?? remedyOfLimit
    let isDeviceAtFault = refusal != nil && shortfall + stats.cached <= 0
    let sentences = [
      "out of memory: could not find \(request.requested.asBytes).",
      "\(fill)\(isOff ? ", and paging is off" : "").", division,
      refusal == nil || pages ? unusable : nil,
      pages && hasRecomputed ? "Recomputing did not free enough." : nil,
      refusal.map { pages ? "Paging failed: \($0)." : "The device refused: \($0)." },
      isDeviceAtFault ? remedy.map(Self.sentence) : advice(orElse: remedy),
    ]
    return sentences.compactMap { $0 }.joined(separator: " ")
  }

  func pagingBegan(to place: String) -> String {
    let size = stats.limit.asBytes
    let limit = isChosen ? "its \(size) limit" : "the \(size) that \(bound.name) leaves it"
    return "the job needs more than \(limit), so it is paging to \(place)."
  }

  /// Nil unless something is amiss: a sound job's spill doubles too, as its first step goes on.
  func spillDoubled(in place: String, room: Int) -> String? {
    let paged = "\(stats.spilled.asBytes) is paged"
    switch trend {
    case .leak(let from, _, let requests), .climb(let from, _, let requests):
      guard requests >= Tuning.requestsOfManySteps else { break }
      return """
        \(paged), as tensors have grown steadily from \(from.asBytes) to \(stats.live.asBytes). \
        Look for \(Self.keptTensors).
        """
    case .peak: break
    }
    guard room < min(stats.spilled, (settings.spillLimit ?? unlimited) - stats.spilled) else {
      return nil
    }
    return
      "\(paged), and \(place) has only \(room.asBytes) left. Set spill_limit to keep some free."
  }

  // MARK: Why

  /// Whether the hard limit binds. Without paging, a lower limit comes first.
  private var isCapped: Bool {
    stats.held + request.size > hardLimit
      && (settings.permitExceedingSystemRAM
        || hardLimit - stats.held <= stats.limit - stats.resident)
  }

  private var isChosen: Bool { stats.limit == settings.memoryLimit }
  private var others: Int { min(max(0, bound.total - bound.reserve - capacity), bound.total) }
  private var free: Int { isCapped ? hardLimit - stats.held : stats.limit - stats.resident }

  private var fill: String {
    let limit =
      isCapped
      ? "the \(hardLimit.asBytes) that the hard limit allows"
      : "the \(stats.limit.asBytes) that "
        + (isChosen ? "memory_limit allows" : "\(bound.name) leaves")
    guard stats.live > (isCapped ? hardLimit : stats.limit) else {
      return "Tensors fill \(stats.live.asBytes) of \(limit)"
    }
    return "Tensors take \(stats.live.asBytes), which is more than \(limit)"
  }

  /// Where the rest has gone, if the limit is not a figure that the user gave.
  private var division: String? {
    if isCapped {
      guard stats.cap > hardLimit else { return nil }
      return "Of \(stats.cap.asBytes) in all, others hold \((stats.cap - hardLimit).asBytes)."
    }
    guard !isChosen, stats.limit < bound.total else { return nil }
    // Others may have eaten into the reserve, which leaves a limit of nothing.
    let reserve = max(0, bound.reserve + min(0, capacity))
    return """
      Of \(bound.total.asBytes) in all, others hold \(others.asBytes) and \(reserve.asBytes) is \
      in reserve.
      """
  }

  /// Why the request failed though the figures seem to have room for it.
  private var unusable: String? {
    if free + stats.cached >= request.requested {
      return "What is left is in pieces that cannot serve it."
    }
    guard free + stats.cached + stats.inFlight >= request.requested else { return nil }
    return "Another \(stats.inFlight.asBytes) is freed, but still waits for queued work."
  }

  // MARK: What to do

  private func advice(orElse remedy: String?) -> String {
    let shrink = (remedy.map { "\($0), or " } ?? "") + "make the batch smaller"
    switch trend {
    case .peak: return Self.sentence(shrink)
    case .climb: return Self.sentence("\(shrink), unless there are \(Self.keptTensors)")
    case .leak(let from, let to, let requests):
      let mayBeOnePass = requests < Tuning.requestsOfManySteps
      return """
        What stays live has grown steadily from \(from.asBytes) to \(to.asBytes), so look for \
        \(Self.keptTensors).\(mayBeOnePass ? " If this is the first step, \(shrink)." : "")
        """
    }
  }

  private var remedyOfLimit: String? {
    if isCapped && traits.defaultCap != nil && settings.hardLimit == nil {
      return "set a larger spill_limit"
    }
    if isCapped { return "raise the per-process memory fraction (the high watermark)" }
    if isChosen { return "raise memory_limit" }
    if let remedy = bound.remedy { return remedy }
    if !settings.permitExceedingSystemRAM { return "allow paging (permit_exceeding_system_ram)" }
    return others > max(0, shortfall) ? "free some of what others hold" : nil
  }

  private static func sentence(_ text: String) -> String {
    "\(text.prefix(1).uppercased())\(text.dropFirst())."
  }
}
