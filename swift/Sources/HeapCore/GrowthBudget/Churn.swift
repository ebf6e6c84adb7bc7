/// Notices a program that never stops having pages mapped at new addresses, such as one whose
/// key-value cache grows by a token at a time. On a GPU, mapping a page takes twenty times as long
/// as writing and reading it.
///
/// There are two cures. Slack lets a few blocks' worth of idle pages stay where they are. A giant,
/// too large for that, gets headroom instead, if it is growing.
struct Churn {
  /// Remapping one byte for every so many allocated costs a step a percent or two.
  private static var tolerance: Int { 512 }

  /// The bytes remapped beyond that, as of `clock` bytes allocated.
  private var backlog = 0
  private var clock = 0
  /// The latest sizes of remapped giants, and how often each has risen a little.
  private var series: [(size: Int, rises: Int)] = []
  private(set) var hasGrowingGiant = false

  /// `giant` is the size of the block that the pages went to, if that is a giant.
  mutating func note(remapped bytes: Int, underGiant giant: Int? = nil, atClock now: Int) {
    if let giant { follow(giant) }
    // A giant must move whenever it outgrows its headroom, and slack would not help with that.
    let counted = giant != nil && hasGrowingGiant ? bytes / 4 : bytes
    (backlog, clock) = (backlog(atClock: now) + counted, now)
  }

  /// A loop's first steps remap up to the peak and then settle, so that much earns none.
  func slack(over peak: Int, atClock now: Int) -> Int {
    min(max(0, backlog(atClock: now) - peak) / 4, peak / 2)
  }

  private mutating func follow(_ size: Int) {
    guard let index = series.firstIndex(where: { ($0.size...$0.size + $0.size / 16) ~= size })
    else {
      series = series.suffix(3) + [(size, 0)]
      return
    }
    if size > series[index].size { series[index] = (size, series[index].rises + 1) }
    // Random shapes do not rise so often in a row.
    guard series[index].rises >= 8, !hasGrowingGiant else { return }
    // Headroom may be cure enough, so slack starts over.
    (hasGrowingGiant, backlog) = (true, 0)
  }

  private func backlog(atClock now: Int) -> Int {
    max(0, backlog - max(0, now &- clock) / Self.tolerance)
  }
}
