import Testing
import VirtualDevice

@testable import HeapCore

@Suite struct QuarantineTests {
  /// Against a model, in which each block lists the children that were forked while it was live.
  @Test(arguments: 0..<4 as Range<UInt64>)
  func aFreedBlockWaitsForJustTheChildrenThatSawIt(seed: UInt64) throws {
    let parts = Parts(.host)
    var random = Seeded(state: seed)
    var live: [(block: Ref<Block>, seenBy: Set<Int>)] = []
    var freed: [(size: Int, seenBy: Set<Int>)] = []
    var generation = 0
    for _ in 0..<400 {
      switch Int.random(in: 0..<8, using: &random) {
      case 0:
        generation += 1
        parts.device.livingForks.insert(generation)
        _ = parts.inFlight.willFork(live: [])
        parts.device.didForkInParent()
        for index in live.indices { live[index].seenBy.insert(generation) }
      case 1:
        parts.device.livingForks.remove(
          parts.device.livingForks.sorted().randomElement(using: &random) ?? 0)
      case 2...4 where !live.isEmpty:
        let (block, seenBy) = live.remove(at: .random(in: live.indices, using: &random))
        freed.append((block.requested, seenBy))
        parts.free(block)
      default:
        live.append((try parts.take(.random(in: 1...99, using: &random) * 64, .spill), []))
      }
      parts.reclaim(thorough: false)
      freed.removeAll { $0.seenBy.isDisjoint(with: parts.device.livingForks) }
      let bytes = parts.inFlight.bytes(parts.ledger)
      #expect(bytes == freed.reduce(0) { $0 + $1.size })
    }
    #expect(parts.problems == [])
  }
}
