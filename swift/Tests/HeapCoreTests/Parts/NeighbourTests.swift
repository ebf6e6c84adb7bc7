import Testing

@testable import HeapCore

@Suite struct CacheLimitTests {
  private func limit(touched: Int = unlimited, mapped: Int = unlimited) -> CacheLimit {
    var (limit, ceilings) = (CacheLimit(), Ceilings())
    (ceilings.touched, ceilings.mapped) = (touched, mapped)
    limit.update(ceilings)
    return limit
  }

  @Test func theCacheHasLessAsABoundComesNearer() {
    let limit = limit(touched: 16.gibibytes)
    let allowed = [0, 15, 16].map { limit.bytes(beside: $0.gibibytes) >> 20 }
    #expect(allowed == [14848, 128, 4])
  }

  /// Frees below the watermark do not look at the limit at all.
  @Test(arguments: [(4.gibibytes, unlimited), (unlimited, 4.gibibytes), (1.gibibytes, 1.gibibytes)])
  func noCacheBelowTheWatermarkIsTooLarge(touched: Int, mapped: Int) {
    let limit = limit(touched: touched, mapped: mapped)
    #expect(limit.watermark < 4.gibibytes)
    for taken in stride(from: 0, through: limit.watermark, by: 8.mebibytes) {
      #expect(limit.watermark - taken <= limit.bytes(beside: taken))
    }
  }
}

@Suite struct ForkWatchTests {
  @Test func fallingRoomIsActedOnAtOnceAndSteadyRoomOnlyNowAndThen() {
    var watch = ForkWatch()
    let needs = [200, 20, 19, -100, -101].enumerated().map { look, room in
      let need = watch.need(at: look, room: room.mebibytes, reserve: 256.mebibytes)
      if need != .none { watch.noteSearch(from: look, to: look + 1) }
      return need
    }
    #expect(needs == [.none, .spill, .none, .hold, .none])
  }
}

@Suite struct WorkerWatchTests {
  /// The milliseconds at which it gives back 600 MiB, when it looks every 10.
  private func firstRelease(busyUntil: Int) -> Int? {
    var watch = WorkerWatch()
    return stride(from: 0, to: 1000, by: 10).first {
      watch.shouldRelease(at: $0 * 1_000_000, cpu: min($0, busyUntil) * 1_000_000) { 600.mebibytes }
    }
  }

  @Test func onlyAWaitAsLongAsRefillingEmptiesTheCache() {
    #expect(firstRelease(busyUntil: 500) == 610)
    #expect(firstRelease(busyUntil: 1000) == nil)
  }
}
