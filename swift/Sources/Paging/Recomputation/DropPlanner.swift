/// Chooses which values to drop, as memory runs short.
///
/// It needs no earlier step. What a forward pass lacks only grows until its end, so taking the
/// cheapest at each moment gives nearly the set that a plan would, and never more than is needed.
struct DropPlanner {
  private struct Listing {
    var birth = 0
    var latestUse = 0
    /// In the queue. Any other entry for the value is out of date.
    var rank: Int?
  }

  private var listings: [Listing] = []
  /// By their latest use. They are likely to be used again at once, so they are listed only later.
  private var recent: ArraySlice<(value: ValueID, time: Int)> = []
  private var queue = DropQueue()
  private var appraiser = Appraiser()
  private var births = 0
  private var now = 0

  mutating func noteBirth(of value: ValueID) {
    listings += repeatElement(Listing(), count: max(0, Int(value) + 1 - listings.count))
    births += 1
    listings[Int(value)] = Listing(birth: births)
  }

  mutating func noteUse(of value: ValueID, in graph: RecipeGraph) {
    guard graph.values[value].recipe != nil else { return }
    now += 1
    (listings[Int(value)].latestUse, listings[Int(value)].rank) = (now, nil)
    recent.append((value, now))
    guard recent.count + queue.count > Tuning.staleEntriesFactor * listings.count else { return }
    recent = recent.filter { listings[Int($0.value)].latestUse == $0.time }[...]
    queue.keep { [listings] in
      listings[Int($0.value)].rank == $0.rank && listings[Int($0.value)].birth == $0.birth
    }
  }

  /// Returns how many bytes it dropped. Only with `isUrgent` does it take recent values.
  mutating func drop(
    _ wanted: Int, from graph: inout RecipeGraph, limit: Int, highestPrice: Double, isUrgent: Bool
  ) -> Int {
    var dropped = 0
    var cutoff = now - Tuning.recentUses
    while dropped < wanted {
      while let (value, time) = recent.first, time <= cutoff {
        recent.removeFirst()
        if listings[Int(value)].latestUse == time { list(value, graph, limit) }
      }
      for value in exchange(&graph.changed, with: []) where listings[Int(value)].latestUse <= cutoff
      {
        list(value, graph, limit)
      }
      guard let (value, quote) = popCheapest(graph, limit), quote.price <= highestPrice else {
        guard isUrgent, cutoff < now else { break }
        cutoff = now
        continue
      }
      let size = graph.values[value].size
      if graph.drop(value, from: quote.frontier) {
        dropped += size
      } else {
        list(value, graph, limit)
      }
    }
    return dropped
  }

  private mutating func popCheapest(_ graph: RecipeGraph, _ limit: Int) -> (
    ValueID, Appraiser.Quote
  )? {
    while let entry = queue.popCheapest() {
      let listing = listings[Int(entry.value)]
      guard listing.birth == entry.birth, listing.rank == entry.rank else { continue }
      listings[Int(entry.value)].rank = nil
      guard let quote = quote(for: entry.value, graph, limit) else { continue }
      if Self.rank(of: quote) <= entry.rank { return (entry.value, quote) }
      insert(entry.value, at: Self.rank(of: quote))
    }
    return nil
  }

  private mutating func list(_ value: ValueID, _ graph: RecipeGraph, _ limit: Int) {
    guard let quote = quote(for: value, graph, limit) else { return }
    if Self.rank(of: quote) != listings[Int(value)].rank { insert(value, at: Self.rank(of: quote)) }
  }

  private mutating func insert(_ value: ValueID, at rank: Int) {
    listings[Int(value)].rank = rank
    queue.insert(DropQueue.Entry(rank: rank, birth: listings[Int(value)].birth, value: value))
  }

  /// One that is in use is listed again when that ends.
  private mutating func quote(for value: ValueID, _ graph: RecipeGraph, _ limit: Int)
    -> Appraiser.Quote?
  {
    guard graph.values[value].state == .resident, graph.values[value].uses == 0 else { return nil }
    return appraiser.quote(for: value, in: graph, limit: limit)
  }

  /// On the scale of `Interval.rank`, where like prices tie.
  private static func rank(of quote: Appraiser.Quote) -> Int {
    -Interval.rank(timeOffloaded: 1, price: quote.price).merit
  }
}
