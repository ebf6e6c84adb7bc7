import Testing
import VirtualDevice

@testable import HeapCore

/// A program on Metal whose GPU finishes nothing until it is waited for.
private struct Lagging {
  let rig: Rig
  var lags = true
  var commitsEarly = true

  init(policy: Policy = .adaptive) throws {
    rig = try Rig(.metal) { $0.policy = policy }
    let queue = rig.device.queue
    queue.useCommandBuffers(of: 16)
    rig.heap.setWaitCallback(queue.waitForOldest)
  }

  /// The share of the GPU's time for which flushes have left it idle.
  var idleShare: Double {
    let (stats, costs) = (rig.stats, Costs.metal)
    let freed = (stats.allocatedBytes - stats.live) >> 20
    return Double(stats.flushes * costs.flush)
      / Double(stats.frees * costs.operation + freed * costs.mebibyte)
  }

  func allocate(_ size: Int) throws -> Address {
    let address = try rig.heap.allocate(UInt(size))
    rig.device.queue.fence()
    if commitsEarly && rig.heap.takeCommitRequest() != .notYet { rig.device.queue.commit() }
    return address
  }

  func free(_ address: Address) throws {
    let size = try rig.heap.describe(address).requested
    if lags { rig.device.submit(using: address, size: size) }
    try rig.heap.free(address)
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
  @Test func heldStaysNearLiveAndTheGPUStaysFed() throws {
    let program = try Lagging()
    let stats = try program.train()
    var prompt = try Lagging()
    prompt.lags = false
    #expect(try stats.peakHeld <= prompt.train().peakHeld / 10 * 11)
    #expect(stats.waits > 10 * stats.flushes && program.idleShare <= 0.04)
  }

  @Test func withoutTheOptInNothingWaitsBelowTheLimit() throws {
    let program = try Lagging()
    program.rig.heap.setWaitCallback(nil)
    let stats = try program.train()
    #expect(stats.waits == 0 && stats.peakHeld > stats.peakLive / 2 * 3)
  }

  /// No busy buffer can serve a size that keeps rising, so a full command buffer holds 16 of them.
  @Test func earlyCommitsHoldLess() throws {
    let peaks = try [true, false].map { commitsEarly in
      var program = try Lagging()
      program.commitsEarly = commitsEarly
      for size in 64..<164 { try program.free(program.allocate(size.mebibytes)) }
      return program.rig.stats.peakHeld
    }
    #expect(peaks[0] < peaks[1] / 2)
  }

  /// Each size is new, and far more than the work on it can pay a flush for.
  @Test(arguments: [3, 8, 40, 400])
  func theGPUIdlesForNoMoreThanItsShareAtAnyMoment(mebibytes: Int) throws {
    let program = try Lagging()
    var most = 0.0
    for step in 0..<300 {
      let size = mebibytes.mebibytes / 100 * (100 + 4 * step)
      try program.free(program.allocate(size))
      try program.free(program.allocate(256))
      most = max(most, program.idleShare)
    }
    #expect(most > 0 && most <= 0.04)
  }

  @Test func whatCannotBeWaitedForServesWholeBeforeThePeakRises() throws {
    let program = try Lagging()
    let wide = try program.allocate(512.mebibytes)
    try program.free(wide)
    #expect(try program.allocate(256.mebibytes) == wide)
    try program.free(wide)
    #expect(try program.allocate(128.mebibytes) != wide)
    program.rig.check()
  }

  @Test func halvingAModelsPrecisionLeavesRoomForOtherTensors() throws {
    let program = try Lagging()
    for wide in try (0..<40).map({ _ in try program.allocate(100.mebibytes) }) {
      _ = try program.allocate(50.mebibytes)
      try program.free(wide)
    }
    try program.rig.heap.flush()
    program.rig.heap.emptyCache()
    #expect(program.rig.stats.held <= program.rig.stats.live / 10 * 12)
  }

  @Test func aRequestNeitherCommitsNorWaitsForWorkWithNoFence() throws {
    let program = try Lagging()
    let blocks = try (0..<64).map { _ in try program.allocate(64.mebibytes) }
    try blocks.forEach(program.free)
    _ = try program.rig.heap.allocate(UInt(8.gibibytes))
    #expect(program.rig.device.queue.count == 64 - 16)
  }

  @Test func pastTheDevicesSizeEveryOperationIsCommitted() throws {
    let rig = try Rig(.metal, traits: { $0.size = 64.mebibytes }, { _ in })
    rig.heap.setWaitCallback { _ in .declined }
    let answers = try (0..<11).map { _ in
      try rig.allocate(6.mebibytes)
      return rig.heap.takeCommitRequest()
    }
    #expect(
      answers == Array(repeating: .notYet, count: 5) + Array(repeating: .once, count: 5) + [.each])
  }

  @Test func aFixedStepStopsFlushing() throws {
    let program = try Lagging()
    for _ in 0..<6 { try program.step(unit: 4.mebibytes) }
    let settled = program.rig.stats
    for _ in 0..<10 { try program.step(unit: 4.mebibytes) }
    let stats = program.rig.stats
    #expect(stats.flushes == settled.flushes && stats.deviceCalls == settled.deviceCalls)
  }

  @Test func safeRequestsDoTheWaitingForUnsafeOnes() throws {
    let program = try Lagging()
    var isSafe = true
    program.rig.heap.setWaitCallback { [queue = program.rig.device.queue] mayDrain in
      isSafe ? queue.waitForOldest(mayDrain: mayDrain) : .declined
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
    let program = try Lagging(policy: .mps)
    let busy = try program.allocate(4.mebibytes)
    try program.free(busy)
    #expect(try program.allocate(3.mebibytes) != busy)
    #expect(try program.allocate(3.mebibytes + 1) == busy)
    let small = try program.allocate(4096)
    try program.free(small)
    #expect(try program.allocate(3840) != small)
    #expect(try program.train().waits == 0)
  }

  @Test func aBlockFreedForLaterIsNotWaitedFor() throws {
    let program = try Lagging()
    for size in 64..<70 { try program.rig.heap.freeLater(program.allocate(size.mebibytes)) }
    #expect(program.rig.stats.waits == 0)
  }

  @Test(arguments: [WaitOutcome.drained, .done])
  func workThatNeverEndsHangsNothing(outcome: WaitOutcome) throws {
    let program = try Lagging()
    program.rig.heap.setWaitCallback { _ in outcome }
    try program.free(program.allocate(64.mebibytes))
    for _ in 0..<3 { _ = try program.allocate(128.mebibytes) }
    #expect(program.rig.stats.held == (64 + 3 * 128).mebibytes)
  }

  @Test func anInterruptedWaitFailsOnlyItsRequest() throws {
    let program = try Lagging()
    try program.free(program.allocate(64.mebibytes))
    program.rig.heap.setWaitCallback { _ in .interrupted }
    #expect(failure { try program.allocate(32.mebibytes) }?.kind == .interrupted)
    program.rig.heap.setWaitCallback(program.rig.device.queue.waitForOldest)
    try program.rig.allocate(32.mebibytes)
    #expect(program.rig.stats.peakHeld == 64.mebibytes)
  }
}
