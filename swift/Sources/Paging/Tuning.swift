import HeapCore

/// Every constant of paging that was chosen rather than derived.
enum Tuning {
  // MARK: Observing

  /// A job that has fitted for this many operators is left alone. They cost a few milliseconds.
  static var quietOperators: Int { 4096 }
  /// A rise of this part of the peak is growth, and twice that starts the observer again.
  static var growthDivisor: Int { 16 }
  /// On the host, a job is observed once it passes this share of its limit. On a GPU, one that has
  /// settled below it is left quite alone.
  static var unobservedShare: Double { 0.25 }
  /// A count of mappings that falls short of the alarm by less than this part of the limit rings it
  /// too, or a job just below it would count again for each new one.
  static var recountDivisor: Int { 16 }
  /// Finding what part pages strand, and asking a driver what is free, take too long to do for each
  /// operator.
  static var operatorsPerStrandedCount: Int { 16 }
  static var operatorsPerLimitUpdate: Int { 64 }

  // MARK: What an operator reads

  /// A matrix product reads one operand again for each tile of this many rows of the other.
  static var rowsPerPass: Int { 32 }
  /// Past this, any more passes make a fetch no more worthwhile.
  static var mostPasses: Int { 32 }

  // MARK: Predicting

  /// The history holds at least half this many uses, which is enough for a step of a 400B model.
  static var historyCapacity: Int { 1 << 18 }
  /// This many counterparts in a row are more than one layer's run of operators between weights.
  static var convincingRun: Int { 32 }
  /// A block can fall under the size that is watched, and take this many operators with it.
  static var mostSkippedOperators: Int { 2 }
  /// A detour, as through another expert, is no reason to doubt the step for this many uses. It
  /// rejoins within this part of a step.
  static var longestDetour: Int { 4 * convincingRun }
  static var detourDivisor: Int { 8 }
  /// A size that has varied is expected to for this many steps, as it may repeat by chance.
  static var varyingSteps: UInt8 { 16 }
  /// One odd block must not make a plan for a step many times larger.
  static var largestScale: Double { 8 }

  // MARK: Planning

  /// A plan is made again when sizes or the room have changed by this part. As planning takes time
  /// in proportion to the step, it waits for this part of one.
  static var staleDivisor: Int { 32 }
  /// A use that is within this part of a step of now is too near to plan around.
  static var imminentDivisor: Int { 16 }
  /// A weight that is idle for this part of a step is as good a choice as any.
  static var amplyIdleDivisor: Int { 4 }
  /// A block comes back whole, so one of over this many times the usual size needs room of its own.
  static var giantFactor: Int { 2 }
  /// A step that handles fewer bytes than this for each that must cross the link has too little
  /// work to hide a copy behind. What it reads once is then better read where it lies.
  static var trafficWorthHiding: Int { 8 }
  /// A copy crosses the link an eighth faster than a kernel's reads do. Above this size, that is
  /// worth the program's time to start it.
  static var largestReadInPlace: Int { 16.mebibytes }
  /// The room for blocks on their way is this many typical blocks, or this part of the excess, and
  /// at most that part of the room. Each byte of it is one more that must move.
  static var windowBlocks: Int { 2 }
  static var windowExcessDivisor: Int { 32 }
  static var windowRoomDivisor: Int { 8 }
  /// A fetch may spend this part of its lead waiting for a place that needs no pages mapped.
  static var patienceDivisor: Int { 3 }
  /// Part pages can hide this part of the room, so evicting is tried when it falls short by less.
  static var hiddenRoomDivisor: Int { 32 }

  /// Copies that only may save a write can add this part to what the host must hold.
  static var spareCopiesDivisor: Int { 16 }

  // MARK: The margin

  /// The parts of a GPU's limit that plans leave free: at first, at least and at most.
  static var firstMarginDivisor: Int { 32 }
  static var leastMarginDivisor: Int { 256 }
  static var mostMarginDivisor: Int { 8 }
  /// Under a small limit, this many pages let a few requests round up.
  static var leastMarginPages: Int { 8 }
  /// Mapping pages and moving more cost about the same where this many margins are mapped a step.
  static var remappedPerMargin: Double { 3 }
  /// A run of operators that repeats sooner than this may be only a part of the step.
  static var shortestStep: Int { 64 }

  // MARK: Recomputing

  /// A job within this share of its limit is not recorded. What it made before then can never be
  /// dropped, and must leave room for gradients and for replays.
  static var unrecordedShare: Double { 0.25 }
  /// A job that has met its limit keeps this part of it free, so that few requests have to ask.
  /// With less, a GPU often has no place for the blocks that it copies aside, and maps pages instead.
  static var recomputeMarginDivisor: Int { 16 }
  /// A job that pages anyway may page this part of the limit more, to keep what replays start from.
  static var replayRoomDivisor: Int { 8 }
  /// Fewer than this only prepare a batch.
  static var fewestRecipesInPass: Int { 16 }
  /// In operators. It spans a few layers, and bounds the work of pricing one value.
  static var longestReplay: Int { 96 }
  /// A replay that brings back this part of the limit at once costs double, as other drops must make
  /// room for it. One that brings back that part is never planned.
  static var burstDivisor: Int { 16 }
  static var largestBurstDivisor: Int { 2 }
  /// A value is likely to be used again within this many uses of others.
  static var recentUses: Int { 12 }
  /// The planner's lists are swept when they are this many times as long as there are values.
  static var staleEntriesFactor: Int { 4 }

  // MARK: Blocks that cannot move

  /// Pinned blocks leave this part of a GPU for temporaries until a step has been seen, and never
  /// more than that part.
  static var firstHeadroomDivisor: Int { 3 }
  static var mostHeadroomDivisor: Int { 2 }
  /// A layer has fewer temporaries of one size than this.
  static var fewestLastingBlocks: Int { 8 }
  static var mostPinnedSizes: Int { 4096 }
  /// A job is told that it is slow when it wastes this many times that much work.
  static var slowFactor: Int { 3 }
  static var linkWatchNanoseconds: Int { 200_000_000 }
  /// While they take less than this part of the room, following every request is a waste.
  static var unplacedDivisor: Int { 4 }
  /// A block is lasting if this part of the limit is allocated during its life.
  static var lastingDivisor: Int { 8 }
  /// An elementwise kernel reads its input once, and a product about this many times as often.
  static var elementwiseAdvantage: Int { 4 }
  /// A placement allows for a next rise that is larger by this part.
  static var excessMarginDivisor: Int { 8 }
  /// Part pages take about this part of the limit.
  static var partPagesDivisor: Int { 128 }
  /// After this many limits' worth of requests, a cycle ends though memory has not fallen.
  static var longestCycle: Int { 16 }
  /// After this many within the limit, following every request is a waste.
  static var cyclesUntilObsolete: Int { 64 }
  /// A block is split only if it finds the lesser of these on the device, a part of the limit or
  /// that many bytes, as its heap can serve nothing else. It leaves a part for temporaries.
  static var splitDivisor: Int { 8 }
  static var splitBytes: Int { 1.gibibytes }
  static var temporariesDivisor: Int { 256 }

  // MARK: Mapped files

  /// No tensor of this size or less is reported, so such a mapping is never adopted.
  static var largestUnwatched: Int { 1.mebibytes }
  /// A mapping may be adopted once half of it has been written, or this part of the limit.
  static var notableWritesDivisor: Int { 16 }
  /// What a write is taken to reach at least. An indexed one does not say.
  static var leastWrite: Int { 1 << 16 }

  // MARK: The room for files

  /// In nanoseconds. Asking the system takes about 20 µs, and its answer swings within a second.
  static var fileRoomInterval: Int { 20_000_000 }
  static var fileRoomWindow: Int { 2_000_000_000 }
}
