import HeapCore

/// What the job has, and may have, just now.
struct Load {
  /// The bytes that are resident, and those that are offloaded and can come back.
  var footprint: Int
  /// The most that may be resident.
  var room: Int
  /// How much more the running operator had for a while.
  var transient = 0
}

/// Which blocks leave during the next step, on the assumption that it goes as the latest did.
/// A place in it is given by an operator's counterpart.
final class Plan {
  /// The latest step's times.
  let step: Range<Int>
  let scale: Double
  let room: Int
  /// By the use after which a block leaves.
  let evictAfterUse: IntMap<Int, MethodID>
  let alwaysOffloaded: IntMap<BlockID, MethodID>
  /// Those that leave at any time.
  let blocks: IntSet<BlockID>
  /// The operators in which it moves the excess once: a step's, or those of one token of many.
  let lap: Int
  /// The most that it leaves resident.
  let ceiling: Int
  let footprints: [Int]
  private let schedule: Schedule

  init(
    _ predictor: Predictor, period: Int, _ residency: Residency, _ methods: [Method], room: Int,
    after earlier: Plan?
  ) {
    step = predictor.history.end - period..<predictor.history.end
    (scale, self.room) = (predictor.scale, room)
    let forecast = Forecast(predictor, step: step, residency, methods)
    footprints = forecast.footprints
    var profile = Profile(footprints)
    var chosen: [Interval] = []
    if profile.peak > room {
      let (intervals, excess) = (forecast.intervals, profile.peak - room)
      if forecast.traffic < Tuning.trafficWorthHiding * excess,
        case let inPlace = forecast.readsInPlace, !inPlace.isEmpty
      {
        chosen = profile.lower(to: room, by: intervals.filter { $0.use == nil } + inPlace)
      }
      if profile.peak > room {
        profile = Profile(footprints)
        let window = Self.window(for: intervals, excess: excess, room: room)
        chosen = profile.lower(
          to: room - window, by: intervals, preferring: earlier?.blocks ?? IntSet())
      }
    }
    let moved = chosen.reduce(0) { $0 + $1.size }
    lap = period / max(1, moved / max(1, (footprints.max() ?? 0) - profile.peak))
    ceiling = profile.peak
    blocks = IntSet(chosen.map { $0.block })
    evictAfterUse = chosen.reduce(into: IntMap()) { if let use = $1.use { $0[use] = $1.method } }
    alwaysOffloaded = chosen.reduce(into: IntMap()) {
      if $1.use == nil { $0[$1.block] = $1.method }
    }
    schedule = Schedule(footprints: footprints, chosen.filter { $0.use != nil })
  }

  func covers(_ counterpart: Int) -> Bool { step.contains(counterpart + 1) }

  /// The footprint during the next operator, less that during this one.
  func growth(after counterpart: Int) -> Int {
    let next = counterpart + 1 - step.lowerBound
    return footprints[next] - footprints[(next + step.count - 1) % step.count]
  }

  /// The room that must be kept for others, if a block that is needed `operators` later is fetched
  /// now. Nil if a block that is needed sooner has yet to leave.
  func roomToKeep(after counterpart: Int, within operators: Int) -> Int? {
    schedule.rise(from: counterpart + 1 - step.lowerBound, within: operators)
  }

  /// The room to keep for blocks on their way.
  private static func window(for intervals: [Interval], excess: Int, room: Int) -> Int {
    let sizes = intervals.map { $0.size }.sorted()
    let typical = sizes.isEmpty ? 0 : sizes[sizes.count * 3 / 4]
    return min(
      room / Tuning.windowRoomDivisor,
      max(Tuning.windowBlocks * typical, excess / Tuning.windowExcessDivisor))
  }
}
