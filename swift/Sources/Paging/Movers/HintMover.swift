import HeapCore

/// Tells a kernel which pages of files to read and to drop.
struct HintMover: Mover {
  let device: any Hinting

  var method: Method {
    Method(price: Method.Price(leaving: 1, returning: 1), keepsAddress: true, isFaultedIn: true)
  }

  func start(_ direction: Direction, _ block: Residency.Entry, canWait: Bool, _ client: Client)
    -> Outcome
  {
    let fence = device.startHint(direction, block.address..<block.address + Address(block.size))
    return .started(fence, bytes: direction == .fetch || !block.isClean ? block.size : 0)
  }

  func finish(_ fence: Fence, of block: Residency.Entry, _ client: Client) -> Outcome {
    .finished(at: block.address, waitedNanoseconds: device.awaitHint(fence))
  }

  func discardCopy(of block: Residency.Entry) {}
}
