import HeapCore

/// Notices a job whose kernels spend their time on tensors that lie across the link. It goes by
/// estimates, as timing a GPU would stall it.
struct LinkWatch {
  private let costs: Costs
  /// In nanoseconds, of late: what the job would take if each tensor crossed once, and what more it
  /// does take.
  private var (floor, waste) = (0, 0)
  private var hasWarned = false

  init(costs: Costs) { self.costs = costs }

  mutating func note(_ use: Use, isOffloaded: Bool) {
    floor += costs.operation + use.reached / 1.mebibytes * costs.mebibyte
    guard isOffloaded else { return }
    // A temporary need not cross at all.
    let needed = use.isNew ? 0 : min(use.reached, use.size)
    floor += needed / 1.mebibytes * costs.pagedMebibyte / 2
    waste += (use.reached - needed) / 1.mebibytes * costs.pagedMebibyte / 2
  }

  /// After an operator. Returns what to say, once.
  mutating func warning(pins: () -> [String: Int]) -> String? {
    let isSlow = waste >= Tuning.slowFactor * max(floor, Tuning.linkWatchNanoseconds)
    if isSlow || floor > 2 * Tuning.linkWatchNanoseconds { (floor, waste) = (0, 0) }
    guard isSlow, !exchange(&hasWarned, with: true) else { return nil }
    let trouble =
      "the job is many times slower than it need be, as kernels work on the host's memory"
    let largest = pins().sorted { ($1.value, $0.key) < ($0.value, $1.key) }.prefix(2)
    guard !largest.isEmpty else {
      return "\(trouble). One operator needs more than the limit, so make the batch smaller."
    }
    let pinned = largest.map { "\($0.value.asBytes) \($0.key)" }.joined(separator: "; ")
    return """
      \(trouble). These cannot move: \(pinned). If a library there keeps no address after its \
      call, name it in `trust`. Otherwise the job needs more GPU memory.
      """
  }
}
