/// Works out what dropping a value would cost, given what is missing already.
struct Appraiser {
  struct Quote {
    /// In nanoseconds for each byte.
    var price: Double
    /// The resident values that it would then depend on.
    var frontier: [ValueID]
  }

  /// For each value, the latest appraisal that reached it.
  private var stamps: [Int] = []
  private var stamp = 0
  /// Kept only for its memory.
  private var unvisited: [ValueID] = []

  /// Nil if it cannot be made again, or only by too long a replay.
  mutating func quote(for value: ValueID, in graph: RecipeGraph, limit: Int) -> Quote? {
    stamps += repeatElement(0, count: graph.values.capacity - stamps.count)
    stamp += 1
    _ = isFirstVisit(to: value)
    var (nanoseconds, burst, steps) = (0, 0, 0)
    var frontier: [ValueID] = []

    // Upstream. What is pending will be replayed anyway, but must then come back with this one.
    unvisited.removeAll(keepingCapacity: true)
    unvisited.append(value)
    while let current = unvisited.popLast() {
      steps += 1
      guard let recipe = graph.values[current].recipe, steps <= Tuning.longestReplay else {
        return nil
      }
      if !graph.recipes[recipe].isPending { nanoseconds += graph.recipes[recipe].nanoseconds }
      if graph.values[current].state != .gone { burst += graph.values[current].size }
      for input in graph.recipes[recipe].inputs where isFirstVisit(to: input) {
        if graph.values[input].isEnding { return nil }
        if graph.values[input].state == .resident {
          frontier.append(input)
        } else {
          unvisited.append(input)
        }
      }
    }

    // Downstream. What was to be made from it would bring all of that back.
    unvisited.append(value)
    while let current = unvisited.popLast() {
      guard graph.values[current].needs > 0 else { continue }
      for consumer in graph.values[current].consumers {
        steps += 1
        guard steps <= 2 * Tuning.longestReplay else { return nil }
        guard graph.recipes[consumer].isPending else { continue }
        for case let output? in graph.recipes[consumer].outputs
        where graph.values[output].isWanted && isFirstVisit(to: output) {
          if graph.values[output].state == .dropped { burst += graph.values[output].size }
          unvisited.append(output)
        }
      }
    }

    // A replay needs room for all that it brings back, which other drops must then make.
    let size = graph.values[value].size
    let crowding = Double(burst - size) / Double(max(1, limit / Tuning.burstDivisor))
    guard burst - size <= limit / Tuning.largestBurstDivisor else { return nil }
    let price = Double(max(1, nanoseconds)) / Double(size) * (1 + crowding * crowding)
    return Quote(price: price, frontier: frontier)
  }

  private mutating func isFirstVisit(to value: ValueID) -> Bool {
    exchange(&stamps[Int(value)], with: stamp) != stamp
  }
}
