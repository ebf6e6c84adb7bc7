/// Notices that a worker is waiting. A program has many, and each would otherwise keep the cache of
/// its latest task. Times are in nanoseconds.
struct WorkerWatch {
  /// Whether this process is one: it was forked, or has said so.
  var isWorker = false
  private var last: (time: Int, cpu: Int)?
  private var waitingSince = 0
  /// Whether it has given its cache back during this wait.
  private(set) var hasReleased = false

  /// True once the wait has been as long as it would take to fill `cached` bytes again. So giving
  /// them back at most doubles it.
  mutating func shouldRelease(at now: Int, cpu: Int, cached: () -> Int) -> Bool {
    defer { last = (now, cpu) }
    guard let last, (0...(now - last.time) / Tuning.busyWorkerDivisor).contains(cpu - last.cpu)
    else {
      (waitingSince, hasReleased) = (now, false)
      return false
    }
    guard now - waitingSince >= Tuning.workerInterval else { return false }
    let bytes = cached()
    hasReleased = now - waitingSince >= bytes / Tuning.bytesPerNanosecond
    return hasReleased && bytes > Tuning.leastCache
  }
}
