import Testing
import VirtualDevice

@testable import HeapCore
@testable import Paging

/// A program on a virtual GPU, whose tensors are known by their numbers.
final class Job {
  let size: Int
  let rig: Rig
  private(set) var addresses: [Int: Address] = [:]
  private var sizes: [Int: Int] = [:]
  private(set) var isObserved = false
  private(set) var pager: Pager?
  private var running: [Address] = []
  private var count = 0

  init(
    weights: Int, room: Int, size: Int = 16.mebibytes, pinned: Set<Int> = [],
    others: [any Mover] = []
  ) throws {
    self.size = size
    rig = try Rig(.cuda, limit: room * size)
    let client = Client()
    client.setObserving = { [unowned self] in isObserved = $0 == .operators }
    client.seize = { [unowned self] in running.contains($0) ? .forNow : nil }
    client.moved = { [unowned self] from, to in
      addresses = addresses.mapValues { $0 == from ? to : $0 }
    }
    pager = Pager(rig.heap, movers: [CopyMover(allocator: rig.heap)] + others)
    pager?.connect(client)
    for weight in 0..<weights { try run([], isPinned: pinned.contains(weight)) }
  }

  var totals: Totals { pager?.totals ?? Totals() }

  /// One operator of a millisecond. Returns its output.
  @discardableResult
  func run(
    _ inputs: [Int], passes: Int = 32, writes: Bool = false, isPinned: Bool = false,
    making size: Int? = nil
  ) throws -> Int {
    let size = size ?? self.size
    func uses() -> [Use] {
      inputs.compactMap {
        guard let address = addresses[$0], let size = sizes[$0] else { return nil }
        var use = Use(address: address, size: size, reached: passes * size)
        use.isWritten = writes
        return use
      }
    }
    var all = uses()
    pager?.begin(&all)
    running = uses().map { $0.address }
    let address = try rig.heap.allocate(UInt(size), stream: 0, pool: 0)
    (addresses[count], sizes[count]) = (address, size)
    (rig.device as? VirtualCUDA)?.link.work(nanoseconds: 1_000_000)
    var output = Use(address: address, size: size, reached: size)
    (output.isNew, output.isWritten) = (true, true)
    output.pinReason = isPinned ? "kept" : nil
    (all, running) = (uses() + [output], [])
    pager?.end(UInt32(inputs.count), &all)
    count += 1
    return count - 1
  }

  /// Gives its address out.
  func pin(_ tensor: Int) {
    guard let address = addresses[tensor], let size = sizes[tensor] else { return }
    var uses = [Use(address: address, size: size, reached: size)]
    uses[0].pinReason = "kept"
    pager?.begin(&uses)
  }

  func isOnHost(_ tensor: Int) throws -> Bool {
    try rig.heap.describe(try #require(addresses[tensor])).isSpilled
  }

  func free(_ tensor: Int) throws { try rig.heap.free(addresses.removeValue(forKey: tensor) ?? 0) }

  func step(_ order: [Int], passes: Int = 32, writes: Bool = false) throws {
    for weight in order {
      try free(run([weight], passes: passes, writes: writes))
    }
  }

  /// Returns what the last of the steps moved, in tensors.
  @discardableResult
  func repeating(_ steps: Int, passes: Int = 32, writes: Bool = false, _ order: () -> [Int]) throws
    -> (fetched: Int, written: Int, reachedOffloaded: Int, waited: Int)
  {
    var before = totals
    for _ in 0..<steps {
      before = totals
      try step(order(), passes: passes, writes: writes)
      rig.check()
      #expect(rig.stats.held - rig.stats.spilled <= rig.stats.limit)
    }
    return (
      (totals.fetched - before.fetched) / size, (totals.written - before.written) / size,
      (totals.reachedOffloaded - before.reachedOffloaded) / size,
      (totals.waitedNanoseconds - before.waitedNanoseconds) / 1_000_000
    )
  }
}
