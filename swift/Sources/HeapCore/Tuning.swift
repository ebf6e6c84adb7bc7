/// Every constant of the allocator that was chosen rather than derived. Times are in nanoseconds,
/// unless they say otherwise. Those that copy torch are in `Policy`, and a device's are in `Costs`.
enum Tuning {
  // MARK: Finding a place

  /// Comparing this many blocks of a bin comes close to the best fit, at a bounded cost.
  static var binCandidates: Int { 8 }
  /// Comparing this many free blocks comes close to the best place, at a bounded cost.
  static var placeCandidates: Int { 32 }
  /// Small blocks add up to little, so they reserve this part of the addresses that large ones do.
  static var smallReservationDivisor: Int { 16 }
  /// Mapping a page takes as long as copying this many on the GPU.
  static var copiesPerMapping: Int { 32 }
  /// Starting the copies takes about as long as mapping this many pages.
  static var fewestCompactedPages: Int { 4 }

  // MARK: The growth budget

  /// Rent up to one part in this many of the work is not worth any memory.
  static var workPerFreeRent: Int { 50 }
  /// A byte of slack costs as much debt as working on it this many times.
  static var passesPerSlack: Int { 90 }
  /// With aliases a loop pays only for its first steps. Debt worth this part of the peak is free.
  static var graceDivisor: Int { 5 }
  /// Past half the peak, the program would be as well off with an ordinary cache.
  static var mostSlackDivisor: Int { 2 }
  /// Whole heaps waste memory beyond their slack, and more of it saves few heaps. A fixed step gets
  /// the most, since with enough it stops paying rent.
  static var mostHeapSlackDivisor: (fixed: Int, varying: Int) { (16, 32) }
  /// Where mapping is dear, this part of the peak saves most of it, and is given at once.
  static var aliasedSlackDivisor: Int { 128 }
  /// Spilled pages are cheap to keep and dear to replace.
  static var spilledSlackDivisor: Int { 8 }
  /// A fixed step would pay its rent for ever, however low. This much slack ends that for most.
  /// With aliases it ends by itself.
  static var fixedStepSlack: (bytes: Int, divisor: Int) { (32.mebibytes, 32) }
  /// Shapes that vary hardly ever come back within a page of their peak this many times.
  static var fixedStepReturns: Int { 2 }
  /// Random shapes do not rise so often in a row.
  static var convincingRises: UInt8 { 4 }
  /// A size that rises by more than this part is another tensor's.
  static var creepDivisor: Int { 16 }

  // MARK: Whole heaps

  /// A heap over this part of what is held is a giant's. Smaller ones waste little when pinned, and
  /// guarding them too would have far more heaps made again.
  static var giantDivisor: Int { 16 }
  /// A block must fill this many thirds of such a heap. That keeps out the giant's own copy at half
  /// the precision, which would strand the other half.
  static var giantsThirds: Int { 2 }
  /// A new heap is this part of what is held. Its unused end then adds little to the peak. It
  /// must be well under a giant's, or the next request would shun it.
  static var heapDivisor: Int { 48 }
  /// One for small blocks is this part, and no larger than torch's.
  static var smallHeap: (least: Int, most: Int, divisor: Int) { (2.mebibytes, 8.mebibytes, 256) }
  /// A tensor that has outgrown one heap, like a key-value cache, gets this part more in the next.
  static var regrowthDivisor: Int { 32 }
  /// A parked buffer serves whole if it is at most this part too large, which saves making another.
  static var reuseExcessDivisor: Int { 32 }
  /// A plain buffer cannot be split, so it may be this part too large.
  static var plainExcessDivisor: Int { 8 }
  /// A poor place for a block under this part of what is held does not show in the peak.
  static var bestPlaceDivisor: Int { 256 }
  /// Empty heaps merge into one no larger than torch's own, and only this many or more at a time.
  static var largestMergedHeap: Int { 1.gibibytes }
  static var fewestMergedHeaps: Int { 4 }

  // MARK: Queued work

  /// More than this in flight hides the places that new blocks should have.
  static var freeFlight: (bytes: Int, divisor: Int) { (16.mebibytes, 32) }
  /// A commit takes time too, so a batch of work is ended early only if it keeps this much in flight.
  static var smallestBatch: (bytes: Int, divisor: Int) { (2.mebibytes, 48) }
  /// Near the device's size, a batch that has asked for this part of it is ended, so that it fits.
  static var fullBatchDivisor: Int { 16 }
  /// Saving memory may idle the GPU for one part in this many of its work, and never for more.
  static var workPerIdle: Int { 25 }
  /// Idle time that was not spent is kept for this many flushes, so a quiet hour buys no slow minute.
  static var mostSavedFlushes: Int { 100 }
  /// Other threads may keep the queue full, or the callback may never admit that it is empty.
  static var mostWaits: Int { 1024 }
  /// Queued work may be waiting for this very thread: for its next call, or for Python's lock.
  static var flushPatience: Int { 2_000_000_000 }
  /// Other threads may take what a flush frees, so a request goes on while flushes free anything.
  static var mostFlushes: Int { 16 }
  /// Work mostly ends in order, so a look at what is in flight stops after this many busy blocks.
  static var busyBlocksPerLook: Int { 4 }

  // MARK: Past the limit

  /// A flush cannot end the shortage there, so it waits until this part of the limit is in flight.
  static var blockedDivisor: Int { 4 }
  /// Paging ends at this many quarters of the limit, so that it does not switch on every request.
  static var exceedingQuarters: Int { 3 }
  /// A spill that is under the limit is no news. The limit counts as at least and at most this.
  static var notableSpill: (least: Int, most: Int) { (32.mebibytes, 1.gibibytes) }

  // MARK: Giving memory back

  /// Between the background thread's full looks. Nobody notices a release that is this late.
  static var tendingInterval: Int { 100_000_000 }
  /// A busy program keeps this much beyond its recent peak, and this part of it.
  static var trimMargin: (bytes: Int, divisor: Int) { (32.mebibytes, 8) }
  /// A loop's largest shape may be this many idle spells away. A trim is judged for as long.
  static var loopPatience: Int { 20 }
  /// Trims that prove wrong stretch the wait to this many idle spells at most.
  static var mostTrimPatience: Int { 32 }
  /// In milliseconds. An idle program is purged at first, and then briefly in each period, since
  /// queued work ends in its own time.
  static var idleLooks: (first: Int, period: Int, window: Int) { (500, 1000, 150) }
  /// Gaps between blocks are worth a search when they may hold this much, or this part of all.
  static var fewestGaps: (bytes: Int, divisor: Int) { (8.mebibytes, 32) }
  /// In milliseconds: a program that has been still for this long is no longer watched closely.
  static var closeWatch: Int { 3000 }
  /// A huge page is broken up only for this part of it.
  static var worthwhileGapDivisor: Int { 8 }
  /// The process may pass what it has needed by this much, or by this part of it.
  static var processLeeway: (bytes: Int, divisor: Int) { (32.mebibytes, 32) }
  /// About how fast a program fills new memory. It must not use up the leeway between two looks.
  static var bytesPerNanosecond: Int { 6 }
  /// A step that has come back for its cache this often is a fixed one, and keeps it.
  static var mostRegrets: Int { 2 }
  /// A worker that uses no more than this part of a core is waiting. The looks themselves use some.
  static var busyWorkerDivisor: Int { 4 }
  /// Between looks at a worker, which may wait only briefly for its next task.
  static var workerInterval: Int { 10_000_000 }

  // MARK: The cache near a bound

  /// Filling this much takes 250 ms, which is several of the background thread's slowest looks.
  static var farFromBound: Int { 1536.mebibytes }
  /// Nearer than that, the cache may have this part of what is left.
  static var touchedDivisor: Int { 8 }
  /// Under a bound on mappings it may have this part, however far that is.
  static var mappedDivisor: Int { 32 }
  /// Always allowed, so that a small temporary does not cost a system call. `malloc` keeps as much.
  static var leastCache: Int { 4.mebibytes }
  /// Reading the bounds takes about a fiftieth of this.
  static var shortestBoundsLook: Int { 10_000_000 }

  // MARK: After a fork

  /// Children spill once RAM has no more than this part of a reserve beside the reserve itself.
  static var childSpillDivisor: Int { 8 }
  /// The program waits once this part of the reserve has gone.
  static var holdDivisor: Int { 4 }
  /// A loss of this part of a reserve calls for a search at once. A child that has written as much
  /// of an inherited heap takes a copy of its own.
  static var notableLossDivisor: Int { 16 }
  /// How often a child sees whether its parent has asked. That takes no system call.
  static var childsInterval: Int { 20_000_000 }
  /// Reading the bounds takes about a twentieth of this.
  static var shortestForkLook: Int { 4_000_000 }
  /// While the room holds steady, searching the page tables takes at most this part of the time.
  static var searchDivisor: Int { 20 }

  // MARK: Huge pages

  /// Finding a trial takes a search, so the oldest ends when there are this many.
  static var mostTrials: Int { 1024 }
  /// An operator makes its outputs and its scratch space before it writes any. A block is called
  /// untouched only after this many more requests, or this long.
  static var chanceToWrite: (requests: Int, time: Int) { (3, 1_000_000_000) }
  /// Huge pages that lie untouched this long are not an output's, and nobody may see them filled.
  static var longestTrust: Int { 20_000_000 }
  /// About what a quarter of a page takes to touch in small pages.
  static var shortestTrialLook: Int { 500_000 }
  /// Fewer pages are written before a look could change anything.
  static var fewestWatchedPages: Int { 4 }
  /// Trials that have had their chance are looked at in turn: one for each so long, up to so many.
  static var lateLooks: (time: Int, most: Int) { (250_000, 64) }
  /// A writer mostly starts at the front, and each of several threads somewhere along the way.
  static var sampledPages: (leading: Int, spread: Int) { (4, 8) }
  /// A wrong guess may waste this much, or this part of what is used, before it changes anything.
  static var toleratedWaste: (bytes: Int, divisor: Int) { (16.mebibytes, 32) }
  /// A sparse block casts doubt on larger ones, and on those up to this many times half its size.
  static var doubtedOctaves: Int { 2 }
  /// Each dense block clears this part of the doubt on its size.
  static var forgivenDivisor: Int { 8 }

  // MARK: Slabs and locks

  /// Small enough that a slab for every class costs little.
  static var slabBytes: Int { 32.kibibytes }
  /// Past this many bytes of a shard's empty slabs, they go back, so that other threads can have them.
  static var emptySlabBytes: Int { 2.mebibytes }
  /// A thread tries this many shards before it shares one, since each request may repeat the search.
  static var shardProbes: Int { 6 }
  /// Ending a bias interrupts every thread, so it takes this many turns in a row to earn one.
  static var streakToBias: UInt { 1024 }
  /// Most holds end within the first. After the second a thread sleeps, which lets a holder of lower
  /// priority run.
  static var spins: (beforeYielding: Int, beforeSleeping: Int) { (100, 200) }

  // MARK: Telling growth from a peak

  /// A rise is steady if each of this many equal spans of time has a third of its share or more.
  static var steadySpans: Int { 6 }
  /// One pass through a model allocates less than this many times what it keeps.
  static var churnOfManySteps: Int { 4 }
  /// The allocator sees no steps, and a rise over fewer requests may be one forward pass.
  static var requestsOfManySteps: Int { 16_384 }
  /// A rise of less than this part of what is live explains no shortage.
  static var notableRiseDivisor: Int { 32 }
  /// Allocations that say nothing about a pause, such as those after a loop that print its result.
  static var allocationsInAPause: Int { 16 }
  /// Fewer lasting blocks of one owner could be the outputs of a few layers.
  static var fewestPiledBlocks: Int { 5 }
  /// Random sizes set this many new highs only after thousands of allocations.
  static var fewestHighs: Int { 8 }

  // MARK: Thrashing

  /// A look reads a file for each thread.
  static var thrashLookMilliseconds: Int { 2500 }
  /// A shorter stall is one phase of a step, such as the optimiser's.
  static var thrashMilliseconds: Int { 10_000 }
  /// Less could be the program's own code.
  static var thrashBytes: Int { 64.mebibytes }

  // MARK: Recording

  /// The latest events that are kept: 5 MiB, and several steps of most programs.
  static var recentEvents: Int { 1 << 17 }
  /// A device's room is never still, so a change of less than this part is not recorded.
  static var recordedLimitDivisor: Int { 64 }
}
