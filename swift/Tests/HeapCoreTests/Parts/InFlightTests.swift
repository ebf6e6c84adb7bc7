import Testing
import VirtualDevice

@testable import HeapCore

@Suite struct InFlightTests {
  @Test(arguments: Like.queued)
  func aBlockWaitsForEachStreamThatUsedIt(like: Like) throws {
    let parts = Parts(like)
    let block = try parts.take(4.mebibytes)
    for stream in [Stream(1), 2, 1] {
      parts.device.submit(using: block.address, size: block.size, on: stream)
      let isNoted = parts.inFlight.note(stream, using: block)
      #expect(isNoted)
    }
    parts.free(block)
    var inFlight: [Int] = []
    for remaining in [2, 1, 0] {
      parts.device.queue.finish(leaving: remaining)
      parts.reclaim()
      inFlight.append(parts.ledger.counts.inFlight)
    }
    #expect(inFlight == [4.mebibytes, 4.mebibytes, 0] && parts.problems == [])
  }

  @Test func aQuickLookOverlooksNoBlockForLong() throws {
    let parts = Parts(.metal)
    let blocks = try (0..<100).map { _ in try parts.take(256) }
    for block in blocks.reversed() { parts.device.submit(using: block.address, size: 256) }
    for block in blocks { parts.free(block) }
    parts.device.queue.finish(leaving: 99)
    var looks = 0
    while parts.ledger.counts.inFlight == 100 * 256 && looks < 100 {
      parts.reclaim(thorough: false)
      looks += 1
    }
    #expect(looks == 25)
  }

  @Test func aCaptureAsksNothing() throws {
    let parts = Parts(.metal)
    parts.free(try parts.take(4.mebibytes), afterUseOn: 0)
    parts.device.queue.finish(leaving: 0)
    parts.inFlight.beginCapture()
    parts.reclaim()
    #expect(parts.ledger.counts.inFlight == 4.mebibytes)
    try parts.inFlight.endCapture()
    parts.reclaim()
    #expect(parts.ledger.counts.inFlight == 0)
  }
}
