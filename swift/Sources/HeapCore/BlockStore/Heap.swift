/// One contiguous range from the device.
struct Heap: Linked {
  var previous: Ref<Heap>?
  var next: Ref<Heap>?
  var memory: DeviceHeap
  var arena: Ref<Arena>
  /// Which pages are committed. Nil when the heap is held whole.
  var pages: PageMap?
  var firstBlock: Ref<Block>?
  var held = 0
  /// The bytes at the end of a resident heap that are spilled all the same.
  var spilledTail = 0
}

extension Ref<Heap> {
  var isEmpty: Bool { self.firstBlock?.state == .free && self.firstBlock?.after == nil }

  var spilled: Int { self.memory.backing == .spill ? self.held : self.spilledTail }

  var blocks: some Sequence<Ref<Block>> {
    sequence(state: self.firstBlock) { upcoming in
      defer { upcoming = upcoming?.after }
      return upcoming
    }
  }

  func extent(_ bytes: Range<Int>) -> Extent {
    Extent(heap: self.memory, offset: bytes.lowerBound, length: bytes.count)
  }

  /// The longest parts of `bytes` that have memory behind them, or that have none. The loop's
  /// body may commit and decommit pages.
  func runs(held: Bool, in bytes: Range<Int>) -> some Sequence<Range<Int>> {
    sequence(state: bytes) { rest -> Range<Int>? in
      let whole = held && !rest.isEmpty ? rest : nil
      let run =
        if let pages = self.pages { pages.firstRun(committed: held, in: rest) } else { whole }
      if let run { rest = run.upperBound..<rest.upperBound }
      return run
    }
  }

  func heldBytes(in bytes: Range<Int>) -> Int {
    runs(held: true, in: bytes).reduce(0) { $0 + $1.count }
  }

  /// Whether the bytes all have memory behind them.
  @inline(__always)
  func covers(offset: Int, size: Int) -> Bool {
    self.pages?.covers(offset: offset, size: size) ?? true
  }

  /// Every page that the bytes touch.
  func pageSpan(under bytes: Range<Int>) -> Range<Int> {
    let pageSize = self.arena.pageSize
    return bytes.lowerBound.roundedDown(to: pageSize)..<bytes.upperBound.roundedUp(to: pageSize)
  }
}
