import Testing
import VirtualDevice

@testable import HeapCore

/// A change of settings leaves nothing of the old ones behind.
@Suite struct SettingsTests {
  @Test(arguments: Like.allCases)
  func aPoolOutlivesAChangeOfPolicy(like: Like) throws {
    let rig = try Rig(like)
    var blocks: [Address] = []
    for (policy, size) in [(Policy.adaptive, 4), (.mps, 64), (.adaptive, 96)] {
      try rig.change { $0.policy = policy }
      blocks.append(try rig.allocate(size.mebibytes, pool: 1))
    }
    try blocks.forEach(rig.free)
    try rig.heap.releasePool(1)
    rig.heap.emptyCache()
    #expect(rig.stats.held == 0)
  }

  @Test(arguments: Like.allCases, [100, 300.kibibytes])
  func changingThePolicyBackAndForthPinsNothing(like: Like, size: Int) throws {
    let rig = try Rig(like)
    try rig.allocate(size)
    let held = rig.stats.held
    for _ in 0..<5 {
      for policy in [Policy.mps, .adaptive] { try rig.change { $0.policy = policy } }
      try rig.allocate(size)
    }
    #expect(rig.stats.held == held)
  }

  @Test func aRequestKeepsItsPolicyWhileItWaits() throws {
    let rig = try Rig(.cuda, limit: 64.mebibytes)
    try rig.allocate(4.mebibytes)
    try rig.putInFlight(48.mebibytes)
    rig.heap.setFlushCallback { [unowned heap = rig.heap, queue = rig.device.queue] in
      queue.finish(leaving: 0)
      return (try? heap.configure { $0.policy = .mps }) == nil ? .interrupted : .done
    }
    try rig.allocate(56.mebibytes)
    #expect(rig.stats.flushes == 1 && rig.stats.held == 60.mebibytes)
  }

  @Test(arguments: [100, 4.mebibytes])
  func aThreadsLatestBlockObeysANewMaximum(size: Int) throws {
    let rig = try Rig(.host)
    try rig.cache(size)
    try rig.change { $0.maxBufferLength = size - 1 }
    try rig.cache(size - 1)
    #expect(failure { try rig.allocate(size) }?.kind == .bufferTooLarge)
  }
}
