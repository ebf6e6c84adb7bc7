/// How far a lane's stream has come.
///
/// A free costs no device call: it only stamps the block with the epoch. The slow path ends the
/// epoch with a fence, and when that passes, so has all the work on blocks stamped before it.
struct StreamProgress {
  private(set) var passedEpoch = 0
  private var epoch = 1
  /// In the current epoch.
  private var freedBytes = 0
  private var ended: (epoch: Int, fence: Fence, freedBytes: Int)?

  /// An upper bound on what the stream may still be using of its freed blocks.
  var unpassedBytes: Int { freedBytes + (ended?.freedBytes ?? 0) }

  @inline(__always)
  mutating func stamp(_ block: Ref<Block>) {
    block.epoch = epoch
    freedBytes = min(freedBytes &+ block.size, unlimited)
  }

  /// Fences the blocks freed so far, in place of any earlier fence.
  mutating func endEpoch(on stream: Stream, of device: any Fencing) {
    guard freedBytes > 0, let fence = try? device.makeEpochFence(on: stream) else { return }
    let unpassed = min(unpassedBytes, unlimited)
    releaseFence(of: device)
    ended = (epoch, fence, unpassed)
    (epoch, freedBytes) = (epoch + 1, 0)
  }

  /// True if an epoch has passed.
  mutating func advance(on stream: Stream, of device: any Fencing) -> Bool {
    let before = passedEpoch
    poll(device)
    if ended == nil {
      endEpoch(on: stream, of: device)
      poll(device)
    }
    return passedEpoch != before
  }

  mutating func releaseFence(of device: any Fencing) {
    if let ended { device.releaseFence(ended.fence) }
    ended = nil
  }

  private mutating func poll(_ device: any Fencing) {
    guard let ended, device.hasPassed(ended.fence) else { return }
    passedEpoch = ended.epoch
    releaseFence(of: device)
  }
}
