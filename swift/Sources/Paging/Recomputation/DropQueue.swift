/// The values that could be dropped, the cheapest first. Among equals the oldest comes first, as a
/// backward pass needs it last.
///
/// A price is only as of when it was listed, so the caller checks it.
struct DropQueue {
  struct Entry: Comparable {
    var rank: Int
    var birth: Int
    var value: ValueID

    static func < (left: Entry, right: Entry) -> Bool {
      (left.rank, left.birth) < (right.rank, right.birth)
    }
  }

  /// A binary heap.
  private var entries: [Entry] = []

  var count: Int { entries.count }

  mutating func insert(_ entry: Entry) {
    entries.append(entry)
    var place = entries.count - 1
    while place > 0, entries[place] < entries[(place - 1) / 2] {
      entries.swapAt(place, (place - 1) / 2)
      place = (place - 1) / 2
    }
  }

  mutating func popCheapest() -> Entry? {
    guard !entries.isEmpty else { return nil }
    entries.swapAt(0, entries.count - 1)
    let cheapest = entries.removeLast()
    var place = 0
    while case let left = 2 * place + 1, left < entries.count {
      let child = left + 1 < entries.count && entries[left + 1] < entries[left] ? left + 1 : left
      guard entries[child] < entries[place] else { break }
      entries.swapAt(place, child)
      place = child
    }
    return cheapest
  }

  /// A sorted array is a heap.
  mutating func keep(where isCurrent: (Entry) -> Bool) {
    entries = entries.filter(isCurrent).sorted()
  }
}
