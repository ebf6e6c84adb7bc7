/// What the job has, and may have, just now.
struct Load {
  /// The bytes that are near, and those that are away and can come back.
  var footprint: Int
  /// The most that may be near.
  var room: Int
  /// How much more the running operator had for a while.
  var transient = 0
}

/// Which blocks leave during the next step, on the assumption that it goes as the latest did.
/// A place in it is given by an operator's counterpart.
struct Plan {
  /// A step that handles fewer bytes than this for each that must cross the link has too little
  /// work to hide a copy behind. What it reads once is then better read where it lies.
  private static var trafficWorthHiding: Int { 8 }

  /// The latest step's times.
  let step: Range<Int>
  let scale: Double
  let room: Int
  /// The uses after which a block leaves, and the blocks that stay away for all of the step.
  private(set) var partings: Set<Int> = []
  private(set) var exiled: Set<BlockID> = []
  private let footprints: [Int]
  private let schedule: Schedule

  init(_ predictor: Predictor, period: Int, _ residence: Residence, room: Int) {
    step = predictor.history.end - period..<predictor.history.end
    (scale, self.room) = (predictor.scale, room)
    let forecast = Forecast(predictor, step: step, residence)
    footprints = forecast.footprints
    var profile = Profile(footprints)
    var chosen: [Absence] = []
    if profile.peak > room {
      let (absences, excess) = (forecast.absences, profile.peak - room)
      if !residence.mover.isAdvisory && forecast.traffic < Self.trafficWorthHiding * excess {
        chosen = profile.lower(to: room, by: absences.filter { $0.use == nil } + forecast.exiles)
      }
      if profile.peak > room {
        profile = Profile(footprints)
        let window = Self.window(for: absences, excess: excess, room: room)
        chosen = profile.lower(to: room - window, by: absences)
      }
    }
    partings = Set(chosen.compactMap { $0.use })
    exiled = Set(chosen.filter { $0.use == nil }.map { $0.block })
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

  /// The room to keep for blocks on their way. Each byte of it is one more that must move, so it
  /// is a few typical blocks, or a small share of what moves anyway.
  private static func window(for absences: [Absence], excess: Int, room: Int) -> Int {
    let sizes = absences.map { $0.size }.sorted()
    let typical = sizes.isEmpty ? 0 : sizes[sizes.count * 3 / 4]
    return min(room / 8, max(2 * typical, excess / 32))
  }
}
