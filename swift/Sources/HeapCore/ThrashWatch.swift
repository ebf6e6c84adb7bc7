/// What the kernel has counted for the process so far.
public struct DiskUse: Sendable {
  /// Bytes from the disk, and bytes that `read` was asked for, from anywhere.
  public var read: Int
  public var readOnRequest: Int
  /// Milliseconds that each thread has spent in the program's own code.
  public var work: [Int32: Int]

  public init(read: Int, readOnRequest: Int, work: [Int32: Int]) {
    (self.read, self.readOnRequest, self.work) = (read, readOnRequest, work)
  }
}

/// It pages to a disk, and can tell what that costs.
public protocol DiskMetering: Device {
  /// It runs without the allocator's lock. Nil if the kernel does not say.
  func diskUse() -> DiskUse?
}

/// Notices a job that spends its time reading the same paged memory back again and again.
struct ThrashWatch {
  private struct Look {
    var time: Int
    var use: DiskUse
    var live: Int
  }

  private var nextLook = 0
  private var latest: Look?
  /// Where the present stall began, and the work that has been done since.
  private var stall: (start: Look, work: Int)?

  func isDue(at now: Int) -> Bool { now >= nextLook }

  /// Returns what to say, once.
  mutating func look(at now: Int, use: DiskUse?, live: Int, paged: Int) -> String? {
    nextLook = now + Tuning.thrashLookMilliseconds
    guard let use, let last = exchange(&latest, with: Look(time: now, use: use, live: live)) else {
      return nil
    }
    // The busiest thread's, since the sum would count a pool that spins while it waits.
    let work = use.work.map { $1 - (last.use.work[$0] ?? 0) }.max() ?? 0
    guard use.read > last.use.read, 2 * work < now - last.time else {
      stall = nil
      return nil
    }
    let (start, worked) = (stall?.start ?? last, (stall?.work ?? 0) + work)
    stall = (start, worked)
    let (read, time) = (use.read - start.use.read, now - start.time)
    // Reading a data set is not paging, and nor is loading a checkpoint at half its precision.
    let loaded = use.readOnRequest - start.use.readOnRequest + 2 * max(0, live - start.live)
    guard time >= Tuning.thrashMilliseconds, read - loaded >= max(2 * paged, Tuning.thrashBytes)
    else {
      return nil
    }
    nextLook = .max
    return """
      the job is thrashing: in \(time / 1000) s it read \(read.asBytes) from disk, and computed \
      for \(100 * worked / time)% of the time. Make the batch smaller, or give it more RAM.
      """
  }
}

extension Allocator {
  /// For the background thread. It costs a job that is not paging nothing.
  func watchForThrashing(atMillisecond now: Int) {
    let (isDue, live, paged) = lock.holding {
      let paged = ledger.counts.spilled + (abilities.adopting?.adoptedBytes ?? 0)
      return (paged > 0 && thrashWatch.isDue(at: now), ledger.counts.live, paged)
    }
    guard isDue, let meter = abilities.diskMeter else { return }
    let use = meter.diskUse()
    let news = lock.holding { thrashWatch.look(at: now, use: use, live: live, paged: paged) }
    if let news { warn(news) }
  }
}
