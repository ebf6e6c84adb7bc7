/// Makes and releases heaps, and keeps the store and the ledger in step with the device.
struct HeapSource {
  private let device: any Device
  private let pages: (any PageCommitting)?

  init(device: any Device) {
    self.device = device
    pages = device as? any PageCommitting
  }

  /// Returns the new heap's one free block. With `byPages`, none of it is committed yet.
  func addHeap(
    size: Int, to arena: Ref<Arena>, byPages: Bool, _ store: inout BlockStore,
    _ ledger: inout Ledger
  ) throws(DeviceError) -> Ref<Block> {
    ledger.countDeviceCall()
    let memory = try device.makeHeap(size: size, backing: arena.backing)
    do throws(DeviceError) {
      if !byPages { try pages?.commit(Extent(heap: memory, offset: 0, length: size)) }
      guard let block = store.addHeap(memory, to: arena, byPages: byPages) else {
        throw .noRoomForRecords
      }
      ledger.countHeapMade()
      ledger.countHeld(block.heap.held, memory.backing)
      return block
    } catch {
      device.releaseHeap(memory)
      throw error
    }
  }

  /// The same for a resident heap whose last `spilledTail` bytes are spilled.
  func addHeap(
    size: Int, spilledTail: Int, on straddling: any Straddling, to arena: Ref<Arena>,
    _ store: inout BlockStore, _ ledger: inout Ledger
  ) throws(DeviceError) -> Ref<Block> {
    ledger.countDeviceCall()
    let (memory, head) = (try device.makeHeap(size: size, backing: .resident), size - spilledTail)
    do throws(DeviceError) {
      try straddling.commit(Extent(heap: memory, offset: head, length: spilledTail), as: .spill)
      try straddling.commit(Extent(heap: memory, offset: 0, length: head), as: .resident)
      guard let block = store.addHeap(memory, to: arena, byPages: false) else {
        throw .noRoomForRecords
      }
      block.heap.spilledTail = spilledTail
      ledger.countHeapMade()
      ledger.countHeld(head, .resident)
      ledger.countHeld(spilledTail, .spill)
      return block
    } catch {
      device.releaseHeap(memory)
      throw error
    }
  }

  /// The heap is empty, and no queued work uses it.
  func release(_ heap: Ref<Heap>, _ store: inout BlockStore, _ ledger: inout Ledger) {
    ledger.countHeld(-heap.spilled, .spill)
    ledger.countHeld(heap.spilled - heap.held, .resident)
    ledger.countDeviceCall()
    ledger.countHeapReleased()
    device.releaseHeap(heap.memory)
    store.removeHeap(heap)
  }

  /// Goes on until `wanted` bytes have gone back, and returns how many have.
  @discardableResult
  func releaseEmptyHeaps(
    _ backing: Backing, wanted: Int = unlimited, _ store: inout BlockStore, _ ledger: inout Ledger
  ) -> Int {
    var released = 0
    for arena in store.arenas where arena.backing == backing && !arena.isPrivate {
      for heap in arena.emptyHeaps {
        guard released < wanted else { return released }
        released += heap.held
        release(heap, &store, &ledger)
      }
    }
    return released
  }
}
