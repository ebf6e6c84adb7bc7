import HeapCore

/// Carries out one `Method`. It keeps no state of its own, and runs under no lock.
protocol Mover {
  var method: Method { get }

  func start(_ direction: Direction, _ block: Residency.Entry, canWait: Bool, _ client: Client)
    -> Outcome
  func finish(_ fence: Fence, of block: Residency.Entry, _ client: Client) -> Outcome
  /// The block has changed, so any copy of it is worthless.
  func discardCopy(of block: Residency.Entry)
}

enum Outcome {
  case started(Fence, bytes: Int)
  /// It has started, and there is nothing to copy.
  case ready
  case finished(at: Address, waitedNanoseconds: Int)
  case refused(Refusal)
}
