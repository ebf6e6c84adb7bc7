import Testing

@testable import HeapCore
@testable import Paging

/// Room on the GPU for temporaries, and on the host for copies.
struct RoomTests {
  @Test func weightsThatAreAllPinnedLeaveRoomForTemporaries() throws {
    let job = try Job(weights: 100, room: 60)
    for weight in 0..<100 { job.pin(weight) }
    let temporaries = try (0..<6).map { _ in try job.run([], isPinned: true, making: 3 * job.size) }
    #expect(try !temporaries.contains(where: job.isOnHost))
    #expect((30...40).contains(try (0..<100).count { try !job.isOnHost($0) }))
    job.rig.check()
  }

  @Test func soDoWeightsThatArePinnedAsTheyAreMade() throws {
    let job = try Job(weights: 70, room: 60)
    for source in 0..<70 { try job.free(source) }
    for _ in 0..<200 { try job.run([], isPinned: true, making: job.size / 2) }
    let temporaries = try (0..<6).map { _ in try job.run([], isPinned: true, making: 3 * job.size) }
    #expect(try !temporaries.contains(where: job.isOnHost))
  }

  @Test func aJobThatFitsHasAllThatItPinsOnTheGPU() throws {
    let job = try Job(weights: 57, room: 60, pinned: Set(0..<30))
    for weight in 30..<57 { job.pin(weight) }
    try job.repeating(2) { Array(0..<57) }
    #expect(job.rig.stats.peakSpilled == 0)
  }

  @Test func theHostNeverHoldsMuchMoreThanTheExcess() throws {
    let job = try Job(weights: 200, room: 120)
    #expect(try job.repeating(6) { Array(0..<200) }.waited == 0)
    #expect(job.rig.stats.peakSpilled <= 100 * job.size)
  }

  /// An encoder, then a loop whose length varies, then a decoder.
  @Test func phasesShareTheBlocksThatLeave() throws {
    let job = try Job(weights: 200, room: 100)
    var lengths = [4, 4, 4, 3, 5, 4].makeIterator()
    let call = try job.repeating(6) {
      Array(0..<40) + repeatElement(40..<180, count: lengths.next() ?? 0).joined() + (180..<200)
    }
    #expect(call.fetched <= 60 + 4 * 55)
    #expect(job.rig.stats.peakSpilled <= 125 * job.size)
  }

  @Test(arguments: [(32, true), (1, false)])
  func aJobIsToldOnceIfItReadsTheHostOverAndOver(passes: Int, isTold: Bool) {
    var watch = LinkWatch(costs: .cuda)
    let pins = ["used by mylib::product": 3.gibibytes, "used in a graph": 1.mebibytes, "other": 1]
    let warnings = (0..<2000).compactMap { index in
      let use = Use(address: 1, size: 48.mebibytes, reached: passes * 48.mebibytes)
      watch.note(use, isOffloaded: index % 2 == 0)
      return watch.warning { pins }
    }
    #expect(warnings.count == (isTold ? 1 : 0))
    for warning in warnings {
      #expect(warning.contains("3 GiB used by mylib::product; 1 MiB used in a graph. If"))
    }
  }
}
