/// The latest operators that used large blocks, and those uses. Time is counted in such operators.
///
/// A use is known by its index, which stays the same as older ones are dropped.
struct History {
  struct Use {
    var block: BlockID
    var size: Int
    var time: Int
    var isWritten: Bool
    var methods: MethodSet
    var passes: Int
    /// The same block's use before this one.
    var previous: Int?
    /// The time to its next use: as it was once `isClosed`, and until then as predicted.
    var gap: Int?
    var isClosed = false
    /// Its counterpart was freed with no further use.
    var isLast = false
    /// For how many more steps its block counts as one whose size varies.
    var variesFor: UInt8 = 0
  }

  struct Operator {
    var name: UInt32
    var uses: Range<Int>
    /// The job's bytes as it ended, wherever they were.
    var footprint: Int
  }

  private let capacity: Int
  private var operators: [Operator] = []
  private var uses: [Use] = []
  private var firstUse = 0
  private(set) var start = 0

  /// It holds at least half of `capacity` uses.
  init(capacity: Int = Tuning.historyCapacity) { self.capacity = capacity }

  /// The time of the next operator, and the index of the next use.
  var end: Int { start + operators.count }
  var endOfUses: Int { firstUse + uses.count }

  func holds(time: Int) -> Bool { time >= start && time < end }
  func holds(use index: Int) -> Bool { index >= firstUse }

  subscript(time time: Int) -> Operator { operators[time - start] }
  subscript(use index: Int) -> Use {
    get { uses[index - firstUse] }
    set { uses[index - firstUse] = newValue }
  }

  mutating func append(_ name: UInt32, uses new: [Use], footprint: Int) {
    if uses.count + new.count > capacity { dropOlderHalf() }
    for use in new {
      guard let previous = use.previous, holds(use: previous) else { continue }
      self[use: previous].gap = use.time - self[use: previous].time
      self[use: previous].isClosed = true
    }
    let range = endOfUses..<endOfUses + new.count
    operators.append(Operator(name: name, uses: range, footprint: footprint))
    uses += new
  }

  private mutating func dropOlderHalf() {
    guard !uses.isEmpty else { return }
    let dropped = uses[uses.count / 2].time + 1 - start
    let droppedUses = operators[dropped - 1].uses.upperBound - firstUse
    operators.removeFirst(dropped)
    uses.removeFirst(droppedUses)
    (start, firstUse) = (start + dropped, firstUse + droppedUses)
  }
}
