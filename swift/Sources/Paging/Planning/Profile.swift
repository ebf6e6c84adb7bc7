import HeapCore

/// Bytes at each operator of a step that repeats, so a stretch may wrap around its end.
/// Changing a stretch and finding its most both take logarithmic time.
struct Profile {
  let count: Int
  /// A binary tree. Each node has what was added to all of its stretch, and its most with that.
  private var nodes: [(added: Int, most: Int)]

  init(_ bytes: [Int]) {
    count = bytes.count
    nodes = Array(repeating: (0, 0), count: 4 * count)
    build(1, 0..<count, bytes)
  }

  var peak: Int { nodes[1].most }

  subscript(phase: Int) -> Int { most(in: phase..<phase + 1) }

  /// The stretch is not empty.
  func most(in stretch: Range<Int>) -> Int {
    let (head, tail) = unwrapped(stretch)
    return max(most(1, 0..<count, head), most(1, 0..<count, tail))
  }

  mutating func add(_ bytes: Int, to stretch: Range<Int>) {
    let (head, tail) = unwrapped(stretch)
    add(1, 0..<count, head, bytes)
    add(1, 0..<count, tail, bytes)
  }

  private func unwrapped(_ stretch: Range<Int>) -> (Range<Int>, Range<Int>) {
    let start = (stretch.lowerBound % count + count) % count
    let end = start + min(stretch.count, count)
    return (start..<min(end, count), 0..<max(0, end - count))
  }

  private mutating func build(_ node: Int, _ span: Range<Int>, _ bytes: [Int]) {
    guard span.count > 1 else {
      nodes[node] = (bytes[span.lowerBound], bytes[span.lowerBound])
      return
    }
    build(2 * node, span.firstHalf, bytes)
    build(2 * node + 1, span.secondHalf, bytes)
    nodes[node].most = max(nodes[2 * node].most, nodes[2 * node + 1].most)
  }

  private func most(_ node: Int, _ span: Range<Int>, _ wanted: Range<Int>) -> Int {
    guard span.overlaps(wanted) else { return -unlimited }
    if span.clamped(to: wanted) == span { return nodes[node].most }
    return nodes[node].added
      + max(most(2 * node, span.firstHalf, wanted), most(2 * node + 1, span.secondHalf, wanted))
  }

  private mutating func add(_ node: Int, _ span: Range<Int>, _ wanted: Range<Int>, _ bytes: Int) {
    guard span.overlaps(wanted) else { return }
    if span.clamped(to: wanted) == span {
      nodes[node].added += bytes
      nodes[node].most += bytes
    } else {
      add(2 * node, span.firstHalf, wanted, bytes)
      add(2 * node + 1, span.secondHalf, wanted, bytes)
      nodes[node].most = nodes[node].added + max(nodes[2 * node].most, nodes[2 * node + 1].most)
    }
  }
}

extension Range<Int> {
  fileprivate var firstHalf: Range<Int> { lowerBound..<lowerBound + count / 2 }
  fileprivate var secondHalf: Range<Int> { lowerBound + count / 2..<upperBound }
}
