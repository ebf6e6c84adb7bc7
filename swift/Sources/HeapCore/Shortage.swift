/// What is known when memory runs short, and the words for it.
struct Shortage {
  var request: Request
  var stats: Stats
  var settings: Settings
  var traits: DeviceTraits
  var hardLimit: Int
  /// What the device could hold, and what that comes from.
  var capacity: Int
  var bound: Bound
  var trend = Trend.peak

  static var howToExplain: String {
    """
    To see which lines hold the memory, use metalheap.install(explain=True) or \
    metalheap run --explain.
    """
  }

  /// How much less would have to be live for the request to fit.
  var shortfall: Int { stats.live + request.size - (isCapped ? hardLimit : stats.limit) }

  /// `refusal` is the device's, or why paging failed, and `remedy` would mend that.
  func outOfMemory(refusal: String?, remedy: String?) -> String {
    let pages = settings.permitExceedingSystemRAM && !isCapped
    let cause = refusal.map { pages ? "Paging did not help: \($0)." : "The device refused: \($0)." }
    let ways = remedies + [pages ? remedy : remedyOfPaging].compactMap { $0 }
    let sentences = [
      "out of memory on the \(traits.name) device: requested \(request.requested.asBytes); \(sum).",
      limit, refusal == nil || pages ? unusable : nil, cause,
      shortfall + stats.cached > 0 || refusal == nil ? diagnosis : nil,
      ways.isEmpty ? nil : "For more room, \(ways.joined(separator: ", or ")).",
    ]
    return sentences.compactMap { $0 }.joined(separator: " ")
  }

  func pagingBegan(to place: String) -> String {
    let source = isChosen ? "memory_limit" : "\(bound.name) of \(bound.total.asBytes)"
    return """
      the \(traits.name) memory limit of \(stats.limit.asBytes), which comes from \(source), is \
      reached, so paging to \(place) has begun. That is slower. \(diagnosis) To get an \
      out-of-memory error instead, as a search for a batch size needs, put that code in \
      `with metalheap.paging(False):`. For the whole run, pass \
      permit_exceeding_system_ram=False or set METALHEAP_PERMIT_EXCEEDING_SYSTEM_RAM=0.
      """
  }

  func spillDoubled(in place: String, room: Int) -> String {
    """
    the \(traits.name) device's spill has doubled, to \(stats.spilled.asBytes), and \(place) has \
    \(room.asBytes) free for more. The setting that bounds it is spill_limit \
    (metalheap run --spill-limit), which is \(settings.spillLimit?.asBytes ?? "not set"). \
    \(diagnosis)
    """
  }

  // MARK: Figures

  /// Whether the hard limit binds. Without paging, a lower limit comes first.
  private var isCapped: Bool {
    stats.held + request.size > hardLimit
      && (settings.permitExceedingSystemRAM
        || hardLimit - stats.held <= stats.limit - stats.resident)
  }

  private var isChosen: Bool { stats.limit == settings.memoryLimit }
  private var others: Int { min(max(0, bound.total - bound.reserve - capacity), bound.total) }
  private var free: Int { isCapped ? hardLimit - stats.held : stats.limit - stats.resident }

  private var sum: String {
    let spilled = isCapped || stats.spilled == 0 ? "" : " - spilled \(stats.spilled.asBytes)"
    let rest = free < 0 ? "- excess \((-free).asBytes)" : "+ free \(free.asBytes)"
    return """
      live \(stats.live.asBytes) + cached \(stats.cached.asBytes) + \
      in flight \(stats.inFlight.asBytes)\(spilled) \(rest) = \
      \((isCapped ? hardLimit : stats.limit).asBytes)
      """
  }

  private var limit: String {
    let notOthers = "What binds is not the \(others.asBytes) held by others, but the"
    if isCapped && traits.defaultCap != nil {
      return """
        What binds is the cap on Metal memory: \(stats.cap.asBytes) - \
        \((stats.cap - hardLimit).asBytes) held by others = hard limit \(hardLimit.asBytes).
        """
    }
    if isCapped { return "\(notOthers) hard limit \(hardLimit.asBytes)." }
    if isChosen { return "\(notOthers) limit \(stats.limit.asBytes) that memory_limit sets." }
    // Memory that is held and was never touched takes nothing from some bounds.
    let untouched = capacity - (bound.total - bound.reserve)
    // Others may have eaten into the reserve, which leaves a limit of nothing.
    let reserve = max(0, bound.reserve + min(0, capacity))
    return """
      What binds is \(bound.name): \(bound.total.asBytes) - \(others.asBytes) held by others - \
      \(reserve.asBytes) in reserve\(untouched > 0 ? " + \(untouched.asBytes) untouched" : "") = \
      limit \(stats.limit.asBytes).
      """
  }

  /// Why the request failed though the figures seem to have room for it.
  private var unusable: String? {
    if free + stats.cached >= request.requested {
      return "What is cached or free is in pieces that cannot serve it."
    }
    guard free + stats.cached + stats.inFlight >= request.requested else { return nil }
    return "What is in flight still waits for queued work."
  }

  // MARK: Advice

  private var diagnosis: String {
    let lookFor = "look for tensors that are kept from step to step, such as a loss with its graph"
    switch trend {
    case .leak(let from, let to):
      return """
        This looks like a leak, as the low points of live memory have risen steadily from \
        \(from.asBytes) to \(to.asBytes): \(lookFor).
        """
    case .climb(let from, let to, let requests):
      return """
        Live memory has climbed from \(from.asBytes) to \(to.asBytes) in \(requests) requests. \
        If that took many steps it is a leak: \(lookFor). If it took one, make the step smaller.
        """
    case .peak:
      return "This looks like a peak, as live memory has not been creeping up: use a smaller batch."
    }
  }

  private var remedies: [String] {
    if isCapped && traits.defaultCap != nil && settings.hardLimit == nil {
      let risk = "though macOS ends a process that swaps too much"
      return ["set a larger spill_limit", "raise PYTORCH_MPS_HIGH_WATERMARK_RATIO, \(risk)"]
    }
    if isCapped {
      return ["raise the hard limit (the per-process memory fraction, or the high watermark)"]
    }
    if isChosen { return ["raise memory_limit"] }
    let freeing = others > max(0, shortfall) ? "free some of what others hold" : nil
    return [bound.remedy, freeing].compactMap { $0 }
  }

  private var remedyOfPaging: String? {
    guard !isCapped, isChosen || !bound.countsSpill else { return nil }
    return "allow paging, which permit_exceeding_system_ram=False or paging(False) turns off"
  }
}
