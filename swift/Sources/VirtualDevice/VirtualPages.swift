import HeapCore

/// A virtual device whose heaps are committed page by page.
public class VirtualPages: VirtualDevice, PageCommitting {
  /// The committed pages of each heap, by their offsets.
  private var committed: [Address: Set<Int>] = [:]

  public var reservation: Int { 256.gibibytes }

  public override var heldBytes: Int {
    committed.values.reduce(0) { $0 + $1.count * traits.pageSize }
  }

  public override func releaseHeap(_ heap: DeviceHeap) {
    expectIdle(Extent(heap: heap, offset: 0, length: heap.size), "a heap released in use")
    committed[heap.base] = nil
    super.releaseHeap(heap)
  }

  public func commit(_ pages: Extent) throws(DeviceError) {
    try failIfAsked(.commit)
    try map(pages)
    mark(pages, isCommitted: true)
  }

  public func decommit(_ pages: Extent) throws(DeviceError) {
    try failIfAsked(.decommit)
    expectIdle(pages, "pages decommitted in use")
    mark(pages, isCommitted: false)
  }

  public func move(_ source: Extent, to target: Extent, busyOn: Stream?) -> Int {
    expect(source.heap.backing == target.heap.backing, "pages moved to another backing")
    expect(queue.streams(using: source).allSatisfy { $0 == busyOn }, "pages moved in use")
    guard !shouldFail(.move), remap(source, to: target, busyOn: busyOn) else { return 0 }
    mark(source, isCommitted: false)
    mark(target, isCommitted: true)
    return source.length
  }

  func map(_ pages: Extent) throws(DeviceError) {}

  /// False if the pages cannot move.
  func remap(_ source: Extent, to target: Extent, busyOn: Stream?) -> Bool { true }

  func mark(_ pages: Extent, isCommitted: Bool) {
    expect((pages.offset | pages.length) % traits.pageSize == 0, "part of a page")
    let base = pages.heap.base
    for page in stride(from: pages.offset, to: pages.offset + pages.length, by: traits.pageSize) {
      if isCommitted {
        expect(committed[base, default: []].insert(page).inserted, "a page committed twice")
      } else {
        expect(committed[base]?.remove(page) != nil, "a page decommitted twice")
      }
    }
  }

  private func expectIdle(_ extent: Extent, _ violation: String) {
    expect(queue.streams(using: extent).isEmpty, violation)
  }
}
