/// Notices memory that is held and no longer needed. Times are in milliseconds.
struct IdleWatch {
  private var operations = 0
  private(set) var lastActive = 0
  /// When the program last used nearly all that is held, and the most and least it has used since.
  private var lastNeeded = 0
  private var peakSinceNeeded = 0
  private var lowSinceNeeded = unlimited
  /// Multiplies the wait before trimming a busy program. It doubles whenever a trim proves wrong.
  private var patience = 1
  /// Holding this much again before then shows that the latest trim was wrong.
  private var disproof = (held: unlimited, until: 0)

  @inline(__always)
  mutating func note(used: Int) { peakSinceNeeded = max(peakSinceNeeded, used) }

  /// How many cached bytes should go back.
  mutating func surplus(at now: Int, wait: Int?, used: Int, _ stats: Stats) -> Int {
    if operations != stats.allocations &+ stats.frees {
      (operations, lastActive) = (stats.allocations &+ stats.frees, now)
    }
    guard stats.held > stats.live, let wait else {
      (lastNeeded, peakSinceNeeded) = (now, used)
      return 0
    }
    let idleFor = now - lastActive
    if idleFor < wait { return excess(at: now, wait: wait, used: used, stats.held) }
    let looks = Tuning.idleLooks
    guard
      idleFor < wait + looks.first || stats.inFlight > 0 || idleFor % looks.period < looks.window
    else { return 0 }
    (lastNeeded, peakSinceNeeded, disproof) = (now, used, (unlimited, 0))
    return unlimited
  }

  /// Tells it how much of the surplus went back.
  mutating func noteReleased(_ released: Int, held: Int) {
    if released > 0 && disproof.until > 0 { disproof.held = held + released / 2 }
  }

  /// The same for a program that goes on with less than it once needed.
  private mutating func excess(at now: Int, wait: Int, used: Int, _ held: Int) -> Int {
    if held >= disproof.held {
      if now < disproof.until { patience = min(patience * 2, Tuning.mostTrimPatience) }
      disproof = (unlimited, 0)
    }
    lowSinceNeeded = min(lowSinceNeeded, used)
    let margin = Tuning.trimMargin
    let excess = held - (peakSinceNeeded + peakSinceNeeded / margin.divisor + margin.bytes)
    if excess > 0 {
      // Swings as wide as the excess are a loop whose shapes vary, and its largest will be back.
      let isLoop = (peakSinceNeeded - lowSinceNeeded) * 4 > held - peakSinceNeeded
      guard now - lastNeeded >= wait * max(patience, isLoop ? Tuning.loopPatience : 1) else {
        return 0
      }
      disproof.until = now + Tuning.loopPatience * wait
    }
    (lastNeeded, peakSinceNeeded, lowSinceNeeded) = (now, used, unlimited)
    return max(0, excess)
  }
}
