import HeapCore

/// Copies a block to the other side of a GPU's link, where it has another address.
struct CopyMover: Mover {
  unowned let allocator: Allocator

  var method: Method {
    Method(
      price: Method.Price(leaving: 1, returning: 1, hasFixedPart: true), keepsAddress: false,
      largestReadInPlace: Tuning.largestReadInPlace)
  }

  func start(_ direction: Direction, _ block: Residency.Entry, canWait: Bool, _ client: Client)
    -> Outcome
  {
    if let refusal = client.seize(block.address) { return .refused(refusal) }
    switch allocator.startShadow(of: block.address, canWait: canWait) {
    case .none: return .refused(.forNow)
    case .started: return .started(0, bytes: block.size)
    case .filling: return .started(0, bytes: 0)
    case .filled: return .ready
    }
  }

  /// The block's stream waits for the copy, and the program does not.
  func finish(_ fence: Fence, of block: Residency.Entry, _ client: Client) -> Outcome {
    if let refusal = client.seize(block.address) { return .refused(refusal) }
    guard let address = allocator.moveToShadow(block.address) else { return .refused(.forNow) }
    client.moved(block.address, address)
    return .finished(at: address, waitedNanoseconds: 0)
  }

  func discardCopy(of block: Residency.Entry) { allocator.dropShadow(of: block.address) }
}
