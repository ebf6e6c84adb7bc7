import Testing

@testable import HeapCore

@Suite struct RecordingTests {
  private var everything: RecordingOptions {
    var options = RecordingOptions()
    options.kinds = .max
    return options
  }

  private func events(of heap: Allocator) -> [Event] {
    var events: [Event] = []
    _ = try? heap.readEvents(upTo: .max) { events.append($1) }
    return events
  }

  @Test func aReaderGetsOnlyTheKindsThatItAskedFor() throws {
    let rig = try Rig(.host, limit: 8.mebibytes) { $0.permitExceedingSystemRAM = false }
    var options = RecordingOptions()
    options.kinds = 1 << Event.Kind.held.rawValue | 1 << Event.Kind.alloc.rawValue
    try rig.heap.startRecording(options)
    try rig.allocate(4.mebibytes)
    #expect(failure { try rig.allocate(6.mebibytes) }?.kind == .outOfMemory)
    #expect(events(of: rig.heap).map(\.kind) == [.held, .alloc])
  }

  @Test(arguments: [Event.Limit.memory, .hard, .spill, .bufferLength])
  func aFailureFollowsTheLimitThatItMet(which: Event.Limit) throws {
    let rig = try Rig(.host, limit: 8.mebibytes) {
      $0.permitExceedingSystemRAM = which != .memory
      if which == .hard { $0.hardLimit = 10.mebibytes }
      if which == .spill { $0.spillLimit = 10.mebibytes }
      if which == .bufferLength { $0.maxBufferLength = 10.mebibytes }
    }
    try rig.heap.startRecording(everything)
    #expect(failure { try rig.allocate(32.mebibytes) } != nil)
    let all = events(of: rig.heap)
    let (limit, failed) = (all.last { $0.kind == .limit }, all.last)
    #expect(all.first?.kind == .limit && all.first?.bytes == 8.mebibytes)
    #expect(limit?.address == which.rawValue)
    #expect(limit?.bytes == (which == .memory ? 8 : 10).mebibytes)
    #expect(failed?.kind == .failure && failed?.address == which.rawValue)
    #expect(failed?.bytes == 32.mebibytes)
  }

  @Test func smallChangesOfTheDevicesRoomAreLeftOut() {
    var ledger = Ledger()
    ledger.startRecording(everything)
    for bytes in [6400, 6450, 6500, 6501, 6502] { ledger.recordLimit(.device, bytes: bytes) }
    ledger.recordLimit(.device, bytes: 6503, isExact: true)
    for bytes in [6503, 6503, 6504] { ledger.recordLimit(.memory, bytes: bytes) }
    var limits: [Int] = []
    while let event = ledger.nextEvent() { limits.append(event.bytes) }
    #expect(limits == [6400, 6501, 6503, 6503, 6504])
  }

  @Test func requestsDrainTheBacklogAndLoseNothing() throws {
    let rig = try Rig(.host)
    var batches: [Int] = []
    var options = RecordingOptions()
    options.kinds = 0b11
    options.backlog = 10
    options.drain = { [unowned heap = rig.heap] in batches.append(events(of: heap).count) }
    try rig.heap.startRecording(options)
    for _ in 0..<22 { try rig.cache(100) }
    rig.heap.stopRecording()
    #expect(batches == [10, 10, 10, 10])
    #expect(events(of: rig.heap).count == 4)
  }
}
