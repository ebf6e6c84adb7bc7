/// The invariants that a check found broken, and the bytes that it counted afresh.
struct Audit {
  private(set) var problems: [String] = []
  var live = 0
  var inFlight = 0

  mutating func expect(_ holds: Bool, _ invariant: String) {
    if !holds && !problems.contains(invariant) { problems.append(invariant) }
  }
}
