/// What only the caller knows of owners. Both run without the lock.
public struct OwnerCallbacks {
  var ownerOfRequest: () -> Owner
  /// Words for an error or a warning.
  var describeHolders: () -> String

  public init(ownerOfRequest: @escaping () -> Owner, describeHolders: @escaping () -> String) {
    (self.ownerOfRequest, self.describeHolders) = (ownerOfRequest, describeHolders)
  }
}

/// Who holds each block. While there are callbacks to say so, every request takes the lock.
extension Allocator {
  /// Nil forgets every owner.
  public func setOwnerCallbacks(_ callbacks: OwnerCallbacks?) {
    lock.holding {
      let wasOn = ownerCallbacks != nil
      ownerCallbacks = callbacks
      slabs.recallLoans(&store, &ledger)
      slabs.setBypass(!allowsSlabs)
      guard wasOn != (callbacks != nil) else { return }
      owners = Owners()
      if !wasOn { forEachLiveBlock { owners.adopt($0, bytes: $1) } }
    }
  }

  /// Nil unless owners are on, and a live block starts there.
  public func owner(of address: Address) -> Owner? { lock.holding { owners[address] } }

  /// Leaves alone any address that has no block with an owner.
  public func give(_ address: Address, to owner: Owner) {
    let owner = Self.known(owner)
    lock.holding {
      keepPaceWithReader()
      if owners.give(address, to: owner) { ledger.record(.owner, address: address, owner: owner) }
    }
  }

  /// Ends a step of the program. With a number other than 0, that is also a moment to remember.
  public func mark(_ number: Int) {
    lock.holding {
      owners.endStep()
      keepPaceWithReader()
      if number != 0 { owners.mark() }
      ledger.record(.mark, bytes: number)
    }
  }

  public func holders() -> [Holder] { lock.holding { owners.holders() } }

  /// The latest allocations and frees since owners were turned on, from the oldest.
  public func recentEvents() -> [Event] { lock.holding { owners.recentEvents } }

  /// Small ones too, in no order.
  public func liveBlocks() -> [(address: Address, bytes: Int, owner: Owner)] {
    lock.holding {
      var blocks: [(address: Address, bytes: Int, owner: Owner)] = []
      forEachLiveBlock { blocks.append(($0, $1, owners[$0] ?? 0)) }
      return blocks
    }
  }

  /// Lets go of the lock while it asks.
  @inline(__always)
  func ownerOfRequest() -> Owner { ownerCallbacks == nil ? 0 : askForOwner() }

  /// The last thing to be done for a request, as it may let go of the lock.
  @inline(never)
  func charge(_ address: Address, bytes: Int, to owner: Owner) {
    owners.add(address, bytes: bytes, owner: owner)
    if let text = unsaidWarning.take() { warn(namingHolders(after: text)) }
  }

  /// For use halfway through a request.
  func warnNamingHolders(_ text: String) {
    if ownerCallbacks == nil { warn(namingHolders(after: text)) } else { unsaidWarning = text }
  }

  /// Adds the holders, or else how to learn them. Lets go of the lock while it asks.
  func namingHolders(after text: String) -> String {
    guard let describe = ownerCallbacks?.describeHolders else {
      return "\(text) \(Shortage.howToExplain)"
    }
    lock.unlock()
    defer { lock.lock() }
    let holders = describe()
    return holders.isEmpty ? text : "\(text)\n\(holders)"
  }

  @inline(never)
  private func askForOwner() -> Owner {
    let ask = ownerCallbacks?.ownerOfRequest
    lock.unlock()
    defer { lock.lock() }
    return Self.known(ask?() ?? 0)
  }

  private static func known(_ owner: Owner) -> Owner { owner <= Owners.largest ? owner : 0 }

  private func forEachLiveBlock(_ visit: (Address, _ bytes: Int) -> Void) {
    withSlabsPaused {
      for block in store.allBlocks {
        for (address, requested) in slabs.liveBlocks(in: block) { visit(address, requested) }
      }
    }
  }
}
