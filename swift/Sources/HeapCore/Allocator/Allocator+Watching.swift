/// What an allocator and its `Pager` ask of each other.
extension Allocator {
  struct Outlook {
    /// The watched blocks that have been freed since the last look.
    var ended: [Address]
    var counts: Stats
    /// The resident bytes that no request can have.
    var taken: Int
    /// How much more has been live since the latest operator ended.
    var transient: Int
    var remapped: Int
    var isCapturing: Bool
    var isRecording: Bool
  }

  func connect(_ line: PagerLine?) {
    lock.holding {
      if !isOrphaned { dropTwins() }
      (watchlist, pagerLine) = (Watchlist(), line)
    }
  }

  func outlook(endsOperator: Bool) -> Outlook {
    lock.holding {
      if endsOperator && watchlist.hasMoved { survey() }
      let live = ledger.counts.live
      return Outlook(
        ended: watchlist.takeEnded(), counts: ledger.counts,
        taken: store.residentTaken + watchlist.stranded,
        transient: endsOperator ? watchlist.takeMostLive(now: live) - live : 0,
        remapped: budget.remapped, isCapturing: inFlight.isCapturing,
        isRecording: ledger.isRecording)
    }
  }

  /// These take too long to find out for every operator. And a job that moves blocks adds no pages,
  /// so no request would see that others have given memory back.
  private func survey() {
    watchlist.operators &+= 1
    if watchlist.operators % 16 == 0 { watchlist.stranded = store.strandedBytes }
    if watchlist.operators % 64 == 0 { refreshLimit() }
  }

  /// Describes the large block that starts there, if one does, and notes its end from now on.
  func watch(_ address: Address) -> (requested: Int, isSpilled: Bool)? {
    lock.holding {
      guard let block = block(at: address), block.state == .live else { return nil }
      watchlist.add(address)
      return (block.requested, block.arena.backing == .spill)
    }
  }

  func recordOperator(_ name: UInt32, uses: [Pager.Use]) {
    lock.holding {
      ledger.record(.operator, bytes: Int(name))
      for use in uses {
        ledger.record(
          .use, address: use.address, bytes: use.isWritten ? 1 : 0, on: Stream(use.passes))
      }
    }
  }

  func mapAfresh(_ address: Address) {
    lock.holding {
      guard let block = store[address], block.arena.backing == .spill else { return }
      abilities.hinting?.mapAfresh(block.heap.extent(block.heap.pageSpan(under: block.bytes)))
    }
  }

  /// False if paging is off, or there is no room on the disk.
  func adopt(_ bytes: Range<Address>) -> Bool {
    lock.holding {
      guard let device = abilities.adopting, settings.permitExceedingSystemRAM else { return false }
      return ledger.counts.spilled + bytes.count <= spillLimit && (try? device.adopt(bytes)) != nil
    }
  }

  /// How much memory that cannot page the program may have outside the heaps, if it has `held`.
  func roomBesideHeaps(held: Int) -> Int {
    lock.holding {
      let capacity = device.capacity(resident: ledger.counts.resident) + held
      return min(settings.memoryLimit ?? unlimited, capacity) - store.residentTaken
    }
  }

  @inline(never)
  func endWatch(of address: Address) {
    discardTwin(of: address)
    watchlist.noteEnd(at: address)
  }

  /// Lets go of the lock while it does.
  func wakePagerIfDue(for request: Request) {
    guard let line = pagerLine, let alarm = line.alarm, request.kind.isLarge,
      ledger.counts.live + request.size > min(alarm, ledger.counts.limit)
    else { return }
    pagerLine?.alarm = nil
    lock.unlock()
    line.wake()
    lock.lock()
  }

  /// Whether a full device, whose blocks are moving, has room for it among its own pages.
  func isOnlyRearranging(for request: Request) -> Bool {
    watchlist.hasMoved && ledger.room(for: .resident, within: ledger.counts.limit) < traits.pageSize
      && request.size <= ledger.counts.resident - store.residentTaken
  }

  /// A rung of the ladder, which lets go of the lock. True if a live block has left.
  func askPagerForRoom(_ attempt: inout Attempt) -> Bool {
    guard let line = pagerLine, abilities.copying != nil, !watchlist.isEmpty,
      settings.permitExceedingSystemRAM, !inFlight.isCapturing,
      ledger.counts.live + attempt.request.size <= ledger.hardLimit, !isPagingRefused(&attempt)
    else { return false }
    lock.unlock()
    let hasMadeRoom = line.makeRoom(attempt.request.size)
    lock.lock()
    pagerLine?.hasMadeRoom = hasMadeRoom
    return hasMadeRoom
  }

  /// The same, for a request that has room, but only in scattered pages.
  func askPagerToClear(_ attempt: inout Attempt) -> Bool {
    let (request, limit) = (attempt.request, ledger.counts.limit)
    guard let line = pagerLine, watchlist.hasMoved, !attempt.hasCleared, request.pool == 0,
      request.size >= Clearing.fewestPages * traits.pageSize, !inFlight.isCapturing,
      request.size > ledger.room(for: .resident, within: limit),
      request.size <= limit - store.residentTaken
    else { return false }
    attempt.hasCleared = true
    lock.unlock()
    defer { lock.lock() }
    return line.clear(request)
  }
}
