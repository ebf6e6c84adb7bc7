import CSystem

/// One bit for each page of a heap, set while it is committed. All ranges are in bytes.
struct PageMap {
  private let words: UnsafeMutablePointer<UInt64>
  private let shift: Int
  /// No page from here on was ever committed, so searches of a heap's vast tail stop early.
  private var frontier = 0

  init?(heapSize: Int, pageSize: Int) {
    guard let words = zeroed(UInt64.self, count: heapSize / pageSize / 64 + 1) else { return nil }
    self.words = words
    shift = pageSize.log2
  }

  func destroy() { free(words) }

  /// Whether every page that the bytes touch is committed.
  @inline(__always)
  func covers(offset: Int, size: Int) -> Bool {
    let end = (offset &+ size &- 1) &>> shift &+ 1
    return firstPage(committed: false, from: offset &>> shift, to: end) == end
  }

  /// The bytes of uncommitted pages that the range touches.
  func missingBytes(offset: Int, size: Int) -> Int {
    let end = (offset + size - 1) >> shift + 1
    var (page, missing) = (offset >> shift, 0)
    while page < end {
      let gap = firstPage(committed: false, from: page, to: end)
      page = firstPage(committed: true, from: gap, to: end)
      missing += page - gap
    }
    return missing << shift
  }

  /// The first longest range within `bytes` whose pages are all committed, or all not.
  func firstRun(committed: Bool, in bytes: Range<Int>) -> Range<Int>? {
    guard !bytes.isEmpty else { return nil }
    let end = (bytes.upperBound - 1) >> shift + 1
    let start = firstPage(committed: committed, from: bytes.lowerBound >> shift, to: end)
    guard start < end else { return nil }
    let stop = firstPage(committed: !committed, from: start, to: end)
    return (start << shift..<stop << shift).clamped(to: bytes)
  }

  /// The same from the other end, where `bytes` are whole pages.
  func lastCommittedRun(in bytes: Range<Int>) -> Range<Int>? {
    let first = bytes.lowerBound >> shift
    let end = endOfLastPage(committed: true, from: min(bytes.upperBound >> shift, frontier), first)
    guard end > first else { return nil }
    return endOfLastPage(committed: false, from: end, first) << shift..<end << shift
  }

  mutating func mark(_ bytes: Range<Int>, committed: Bool) {
    for page in bytes.lowerBound >> shift..<bytes.upperBound >> shift {
      let bit = UInt64(1) << (page & 63)
      if committed { words[page >> 6] |= bit } else { words[page >> 6] &= ~bit }
    }
    frontier = max(frontier, bytes.upperBound >> shift)
  }

  /// `first` if there is none.
  private func endOfLastPage(committed: Bool, from start: Int, _ first: Int) -> Int {
    var end = start
    while end > first {
      let word = committed ? words[(end - 1) >> 6] : ~words[(end - 1) >> 6]
      let behind = word << (63 - (end - 1) & 63)
      if behind != 0 { return max(end - behind.leadingZeroBitCount, first) }
      end = (end - 1) & ~63
    }
    return first
  }

  /// `end` if there is none.
  @inline(__always)
  private func firstPage(committed: Bool, from start: Int, to end: Int) -> Int {
    var page = start
    while page < (committed ? min(end, frontier) : end) {
      let word = committed ? words[page &>> 6] : ~words[page &>> 6]
      let ahead = word &>> UInt64(truncatingIfNeeded: page & 63)
      if ahead != 0 { return min(page &+ ahead.trailingZeroBitCount, end) }
      page = (page | 63) &+ 1
    }
    return end
  }
}
