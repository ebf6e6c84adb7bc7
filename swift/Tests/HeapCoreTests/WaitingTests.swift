import Testing
import VirtualDevice

@testable import HeapCore

/// How each version of torch commits its command buffers.
enum Torch: CaseIterable {
  case v213, v216
}

/// A program on Metal whose GPU finishes nothing until it is waited for.
private struct Lagging {
  let rig: Rig
  var lags = true
  var commitsEarly = true

  init(_ torch: Torch, policy: Policy = .adaptive) throws {
    rig = try Rig(.metal) { $0.policy = policy }
    let queue = rig.device.queue
    queue.useCommandBuffers(of: torch == .v216 ? 16 : .max, atMost: torch == .v216 ? 32 : .max)
    rig.heap.setWaitCallback(queue.waitForOldest)
  }

  func allocate(_ size: Int) throws -> Address { try rig.heap.allocate(UInt(size)) }

  func free(_ address: Address) throws {
    let size = try rig.heap.describe(address).requested
    if lags { rig.device.submit(using: address, size: size) }
    try rig.heap.free(address)
    if commitsEarly && rig.heap.takeCommitRequest() { rig.device.queue.commit() }
  }

  /// Each of 40 layers keeps an activation for the way back, and uses two temporaries.
  func step(unit: Int) throws {
    var saved: [Address] = []
    for layer in 0..<40 {
      let temporaries = try [3, 1 + layer % 2].map { try allocate($0 * unit) }
      saved.append(try allocate(4 * unit))
      try temporaries.forEach(free)
    }
    for activation in saved.reversed() {
      let gradient = try allocate(5 * unit)
      try [activation, gradient].forEach(free)
    }
  }

  func train() throws -> Stats {
    var shapes = Seeded(state: 1)
    for _ in 0..<20 { try step(unit: (2000 + shapes.below(6000)).kibibytes) }
    rig.check()
    return rig.stats
  }
}

@Suite struct WaitingTests {
  @Test(arguments: Torch.allCases)
  func heldStaysNearLiveAndTheGPUStaysFed(torch: Torch) throws {
    let stats = try Lagging(torch).train()
    var prompt = try Lagging(torch)
    prompt.lags = false
    #expect(try stats.peakHeld <= prompt.train().peakHeld / 10 * 11)
    #expect(
      (1...stats.allocations / 10).contains(stats.waits) && stats.flushes <= stats.allocations / 50)
  }

  @Test(arguments: Torch.allCases)
  func withoutTheOptInNothingWaitsBelowTheLimit(torch: Torch) throws {
    let program = try Lagging(torch)
    program.rig.heap.setWaitCallback(nil)
    let stats = try program.train()
    #expect(stats.waits == 0 && stats.peakHeld > stats.peakLive / 2 * 3)
  }

  @Test func withoutEarlyCommitsEveryWaitEmptiesTheQueue() throws {
    var program = try Lagging(.v213)
    program.commitsEarly = false
    let (late, early) = (try program.train(), try Lagging(.v213).train())
    #expect(
      late.flushes == late.waits && early.flushes < early.waits / 2 && early.flushes < late.flushes)
  }

  @Test(arguments: Torch.allCases)
  func aFixedStepStopsFlushing(torch: Torch) throws {
    let program = try Lagging(torch)
    for _ in 0..<6 { try program.step(unit: 4.mebibytes) }
    let settled = program.rig.stats
    for _ in 0..<10 { try program.step(unit: 4.mebibytes) }
    let stats = program.rig.stats
    #expect(stats.flushes == settled.flushes && stats.deviceCalls == settled.deviceCalls)
  }

  @Test func safeRequestsDoTheWaitingForUnsafeOnes() throws {
    let program = try Lagging(.v216)
    var isSafe = true
    program.rig.heap.setWaitCallback { [queue = program.rig.device.queue] in
      isSafe ? queue.waitForOldest() : .unsafe
    }
    var shapes = Seeded(state: 2)
    _ = try program.allocate(1.gibibytes)
    for _ in 0..<400 {
      isSafe = true
      let output = try program.allocate(4096)
      isSafe = false
      try [program.allocate((4000 + shapes.below(28000)).kibibytes), output].forEach(program.free)
    }
    #expect(program.rig.stats.peakHeld <= program.rig.stats.peakLive / 100 * 115)
  }

  @Test func theMPSPolicyNeverWaitsAndReusesBusyBuffersAsTorchDoes() throws {
    let program = try Lagging(.v216, policy: .mps)
    let busy = try program.allocate(4.mebibytes)
    try program.free(busy)
    #expect(try program.allocate(3.mebibytes - 64.kibibytes) != busy)
    #expect(try program.allocate(3.mebibytes) == busy)
    #expect(try program.train().waits == 0)
  }

  @Test func aBlockFreedForLaterIsNotWaitedFor() throws {
    let program = try Lagging(.v216)
    for size in 64..<70 { try program.rig.heap.freeLater(program.allocate(size.mebibytes)) }
    #expect(program.rig.stats.waits == 0)
  }

  @Test(arguments: [WaitOutcome.drained, .done])
  func workThatNeverEndsHangsNothing(outcome: WaitOutcome) throws {
    let program = try Lagging(.v216)
    program.rig.heap.setWaitCallback { outcome }
    try program.free(program.allocate(64.mebibytes))
    for _ in 0..<3 { _ = try program.allocate(128.mebibytes) }
    #expect(program.rig.stats.flushes == (outcome == .drained ? 1 : 0))
  }

  @Test func anInterruptedWaitFailsOnlyItsRequest() throws {
    let program = try Lagging(.v216)
    try program.free(program.allocate(64.mebibytes))
    program.rig.heap.setWaitCallback { .interrupted }
    #expect(failure { try program.allocate(32.mebibytes) }?.kind == .interrupted)
    program.rig.heap.setWaitCallback(program.rig.device.queue.waitForOldest)
    try program.rig.allocate(32.mebibytes)
    #expect(program.rig.stats.peakHeld == 64.mebibytes)
  }
}
