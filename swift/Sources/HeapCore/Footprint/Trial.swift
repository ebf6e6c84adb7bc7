/// New pages under one block, which have yet to show whether the block is written densely.
///
/// It may outlive the block. That does no harm, as nothing done to a trial changes any contents.
struct Trial {
  enum Stage {
    /// On huge pages, without proof.
    case trusted
    /// On small pages, where every touch shows.
    case doubted
    /// On huge pages, because a part of it was seen to be dense.
    case proven
  }

  /// What a few of its pages show, in bytes.
  struct Sample {
    /// The parts that are touched at all, and how much of them is written.
    var reached = 0
    var written = 0
    var hasFullPage = false
    /// The same, estimated for the whole trial.
    var allReached = 0
    var allWritten = 0
  }

  /// The pages whose size is at stake.
  let pages: Extent
  /// The block's bytes in them that can serve as evidence.
  var bytes: Extent
  let blockSize: Int
  /// How many requests had been considered before it.
  let number: Int
  var stage: Stage
  /// In nanoseconds: when the background thread first saw it.
  var firstSeen: Int?
  var lookedBlank = false
  /// The bytes that it was found to leave unwritten. Nil until it has had its chance.
  var unwritten: Int?

  func sample(on device: any DemandPaging, pageSize: Int) -> Sample {
    let first = bytes.offset.roundedDown(to: pageSize)
    let count = (bytes.range.upperBound.roundedUp(to: pageSize) - first) / pageSize
    let step = (count + Tuning.sampledPages.spread - 1) / Tuning.sampledPages.spread
    var (sample, spread, index) = (Sample(), 0, 0)
    while index < count {
      let part = bytes.part(first + index * pageSize..<first + (index + 1) * pageSize)
      let touched = device.touchedBytes(in: part)
      let written = touched > 0 && stage == .trusted ? device.nonzeroBytes(in: part) : touched
      let reached = touched > 0 ? part.length : 0
      sample.reached += reached
      sample.written += written
      if written >= min(bytes.length, pageSize) / 8 * 7 { sample.hasFullPage = true }
      if index % step == 0 {
        spread += part.length
        sample.allReached += reached
        sample.allWritten += written
      }
      index = index + 1 < Tuning.sampledPages.leading ? index + 1 : (index / step + 1) * step
    }
    // Few bytes of a page speak for all of it.
    let scale = Double(pages.length) / Double(spread)
    sample.allReached = Int(Double(sample.allReached) * scale)
    sample.allWritten = Int(Double(sample.allWritten) * scale)
    return sample
  }
}

extension Extent {
  var range: Range<Int> { offset..<offset + length }

  /// Its bytes among those of the heap.
  func part(_ bytes: Range<Int>) -> Extent {
    let shared = bytes.clamped(to: range)
    return Extent(heap: heap, offset: shared.lowerBound, length: shared.count)
  }
}
