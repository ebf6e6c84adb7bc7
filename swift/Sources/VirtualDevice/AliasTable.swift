import HeapCore

/// The addresses that pages have moved from, where CUDA leaves them mapped.
struct AliasTable {
  private final class Page {
    /// Nil once it is decommitted.
    var address: Address?
  }

  private var moved: [Address: Page] = [:]
  private var vacated: [Address: (page: Page, departure: ScriptedQueue.Position?)] = [:]

  /// `departure` follows the queued work that may still use `source`.
  mutating func move(_ source: Address, to target: Address, departure: ScriptedQueue.Position?) {
    let page = moved.removeValue(forKey: source) ?? Page()
    page.address = target
    moved[target] = page
    vacated[target] = nil
    vacated[source] = (page, departure)
  }

  /// Leaves neither a moved page nor an alias at the address.
  mutating func clear(_ address: Address) {
    moved.removeValue(forKey: address)?.address = nil
    vacated[address] = nil
  }

  mutating func clear(_ heap: DeviceHeap) {
    for address in Array(moved.keys) + vacated.keys where heap.holds(address) {
      clear(address)
    }
  }

  func alias(at address: Address, on queue: ScriptedQueue, mayAsk: Bool) -> Alias? {
    guard let (page, departure) = vacated[address], let current = page.address else { return nil }
    let isUnused = departure.map(queue.hasPassed) ?? true
    return Alias(address: address, current: current, isInUse: !mayAsk || !isUnused)
  }
}
