/// Something that the planner wants done to a block. A mover does it, under no lock.
struct Action {
  enum Kind: Equatable {
    case evict(MethodID)
    /// One that can wait is refused unless a free place suits the block as it is.
    case fetch(canWait: Bool)
    /// Ends the move that is under way.
    case finish
  }

  var kind: Kind
  var block: BlockID

  init(_ kind: Kind, _ block: BlockID) { (self.kind, self.block) = (kind, block) }
}
