/// What a `Reclaimer` asks of a device whose spilled pages are those of files.
extension Allocator {
  /// Readies a spilled block whose pages are closed to writing. It keeps its contents.
  public func mapAfresh(_ address: Address) {
    lock.holding {
      guard let block = store[address], block.arena.backing == .spill else { return }
      abilities.hinting?.mapAfresh(block.heap.extent(block.heap.pageSpan(under: block.bytes)))
    }
  }

  /// False if paging is off, or there is no room on the disk.
  public func adopt(_ bytes: Range<Address>) -> Bool {
    lock.holding {
      guard let device = abilities.adopting, settings.permitExceedingSystemRAM else { return false }
      return ledger.counts.spilled + bytes.count <= spillLimit && (try? device.adopt(bytes)) != nil
    }
  }

  /// How much memory that cannot page the program may have outside the heaps, if it has `held`.
  /// Where that has just grown, the device must be asked `afresh`.
  public func roomBesideHeaps(held: Int, afresh: Bool) -> Int {
    lock.holding {
      if afresh { abilities.reserving?.forgetCapacity() }
      let capacity = device.capacity(resident: ledger.counts.resident) + held
      return min(settings.memoryLimit ?? unlimited, capacity) - store.residentTaken
    }
  }
}
