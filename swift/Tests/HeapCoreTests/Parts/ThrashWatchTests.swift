import Testing

@testable import HeapCore

@Suite struct ThrashWatchTests {
  /// What a job with 1 GiB paged does in each second.
  struct Job: Sendable {
    var read = 500.mebibytes
    var readOnRequest = 0
    var growth = 0
    /// In milliseconds, for each thread.
    var work = [100, 100]

    func linesInAMinute() -> [String] {
      var watch = ThrashWatch()
      return (0..<60).compactMap { second in
        guard watch.isDue(at: second * 1000) else { return nil }
        let threads = work.enumerated().map { (Int32($0), $1 * second) }
        let use = DiskUse(
          read: read * second, readOnRequest: readOnRequest * second,
          work: Dictionary(uniqueKeysWithValues: threads))
        return watch.look(at: second * 1000, use: use, live: growth * second, paged: 1.gibibytes)
      }
    }
  }

  @Test(arguments: [Job(), Job(work: Array(repeating: 100, count: 64))])
  func aJobThatRereadsItsPagesIsToldOnce(job: Job) {
    let lines = job.linesInAMinute()
    #expect(lines.count == 1)
    #expect(lines.first?.contains("in 12 s it read 5.86 GiB from disk") == true)
    #expect(lines.first?.contains("computed for 10% of the time") == true)
  }

  @Test(arguments: [
    Job(work: [0, 900]), Job(read: 0, work: [0]), Job(read: 10.mebibytes),
    Job(readOnRequest: 500.mebibytes), Job(growth: 250.mebibytes),
  ])
  func oneThatComputesOrIdlesOrLoadsIsNot(job: Job) {
    #expect(job.linesInAMinute() == [])
  }
}
