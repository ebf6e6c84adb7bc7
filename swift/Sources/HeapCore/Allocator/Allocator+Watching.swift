/// What a `Reclaimer` reads of the allocator. Each call holds the lock from start to end.
extension Allocator {
  public struct Outlook {
    /// Since the last look.
    public var changes: [Change]
    public var counts: Stats
    /// The resident bytes that no request can have.
    public var taken: Int
    /// How far live bytes have been above where they are now.
    public var transient: Int
    /// The bytes of pages that have been mapped again, since the allocator was made.
    public var remapped: Int
    public var isCrowded: Bool
    public var isCapturing: Bool
    public var isRecording: Bool
  }

  /// How many forks lie behind this process.
  public static var forkGeneration: Int { Registry.generation }

  /// With `restartsPeak`, `transient` covers the time since the last such look. Otherwise it is 0.
  public func outlook(restartsPeak: Bool) -> Outlook {
    lock.holding {
      let live = ledger.counts.live
      return Outlook(
        changes: watchlist.takeChanges(), counts: ledger.counts, taken: store.residentTaken,
        transient: restartsPeak ? watchlist.takeMostLive(now: live) - live : 0,
        remapped: budget.remapped, isCrowded: watchlist.isCrowded,
        isCapturing: inFlight.isCapturing, isRecording: ledger.isRecording)
    }
  }

  /// The unused bytes of pages that large blocks partly use. It walks every free block.
  public func strandedBytes() -> Int { lock.holding { store.strandedBytes } }

  /// Asks the device how much it can hold.
  public func updateLimit() { lock.holding(refreshLimit) }

  /// The same, unless the limit could not rise.
  public func lookForMoreRoom() { lock.holding { if !isBoundBySetting { refreshLimit() } } }

  /// Describes the large block that starts there, if one does, and notes its end from now on.
  public func watch(_ address: Address) -> (requested: Int, isSpilled: Bool, stream: Stream)? {
    lock.holding {
      guard let block = block(at: address), block.state == .live else { return nil }
      watchlist.add(address)
      return (block.requested, block.arena.backing == .spill, block.arena.lane.stream)
    }
  }

  /// Meanwhile every new large block is watched, and the reclaimer hears of its request first.
  public func setWatchesAll(_ isWanted: Bool) { lock.holding { watchlist.watchesAll = isWanted } }

  /// The reclaimer hears of the next large request that rings it.
  public func setAlarm(_ alarm: Alarm?, for purpose: Alarm.Purpose = .paging) {
    lock.holding { watchlist.alarms[purpose] = alarm }
  }

  /// The reclaimer has had live blocks freed, to be made again later.
  public func noteDrop() {
    lock.holding {
      hasDropped = true
      if abilities.copying?.canCopy == true { watchlist.isCrowded = true }
    }
  }

  public var isRecording: Bool { lock.holding { ledger.isRecording } }

  /// Unlike an outlook, this takes nothing away from the next one.
  public var occupancy: (counts: Stats, permitsPaging: Bool) {
    lock.holding { (ledger.counts, settings.permitExceedingSystemRAM) }
  }

  /// Forgets every watched block, and drops its shadow.
  public func watchNothing() {
    for address in lock.holding({ watchlist.moved }) { publish(address, from: 0) }
    lock.holding {
      if !isOrphaned { dropShadows() }
      let recording = watchlist.alarms[.recording]
      watchlist = Watchlist()
      watchlist.alarms[.recording] = recording
    }
  }

  /// Adds a client's own events to the recording, with no other between them.
  public func record(_ events: [(kind: Event.Kind, address: Address, bytes: Int, stream: Stream)]) {
    lock.holding {
      for event in events {
        ledger.record(event.kind, address: event.address, bytes: event.bytes, on: event.stream)
      }
    }
  }

  @inline(never)
  func endWatch(of address: Address) {
    discardShadow(of: address)
    if let fence = watchlist.takeArrival(of: address) { abilities.copying?.releaseFence(fence) }
    watchlist.noteEnd(at: address, used: store.used)
  }
}
