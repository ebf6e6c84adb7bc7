import HeapCore

/// A device with made-up addresses and no memory, a queue that a script drives, and calls that
/// fail on demand. It notes each thing asked of it that a real device would punish.
public final class VirtualDevice: Device {
  public enum Call: CaseIterable, Sendable {
    case makeHeap, commit, decommit, move, recycle, makeFence, makeBuffer
  }

  public let traits: DeviceTraits
  public let queue = ScriptedQueue()
  /// What it says that it can hold.
  public var residentCapacity: Int
  /// Nil when nothing can spill.
  public var spillRoom: Int? = unlimited
  /// Asked before each call that can fail.
  public var shouldFail: (Call) -> Bool = { _ in false }
  public private(set) var violations: [String] = []
  public private(set) var heldBytes = 0
  public var objectCount: Int { heaps.count + buffers.count + fences.count }

  private var nextAddress: Address = 1 << 40
  private var nextToken: UInt = 16
  /// The committed pages of each heap, by their offsets.
  private var heaps: [Address: Set<Int>] = [:]
  private var buffers: [Address: Extent] = [:]
  private var bufferCounts: [Address: Int] = [:]
  private var fences: [Fence: ScriptedQueue.Position] = [:]
  private var aliasTable = AliasTable()

  public init(_ traits: DeviceTraits) {
    self.traits = traits
    residentCapacity = traits.size
  }

  deinit { queue.destroy() }

  public func capacity(resident: Int) -> Int { residentCapacity }

  public func spillCapacity(spilled: Int) throws(DeviceError) -> Int {
    guard let spillRoom else { throw DeviceError("this device's memory cannot page") }
    return spillRoom
  }

  public func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap {
    try failIfAsked(.makeHeap)
    guard nextAddress < 1 << 62 else { throw DeviceError("no addresses are left") }
    expect(size > 0 && size % traits.pageSize == 0, "a heap of part of a page")
    let heap = DeviceHeap(base: nextAddress, size: size, backing: backing)
    nextAddress += Address(size)
    heaps[heap.base] = []
    if !traits.commitsPages { heldBytes += size }
    return heap
  }

  public func releaseHeap(_ heap: DeviceHeap) {
    expectIdle(Extent(heap: heap, offset: 0, length: heap.size), "a heap released in use")
    expect(bufferCounts.removeValue(forKey: heap.base) ?? 0 == 0, "a heap released under a buffer")
    let pages = heaps.removeValue(forKey: heap.base)
    expect(pages != nil, "a heap released twice")
    heldBytes -= traits.commitsPages ? (pages?.count ?? 0) * traits.pageSize : heap.size
    aliasTable.clear(heap)
    // Only the latest heap's addresses are used again, which keeps a long replay within range.
    if heap.base + Address(heap.size) == nextAddress { nextAddress = heap.base }
  }

  public func commit(_ pages: Extent) throws(DeviceError) {
    try failIfAsked(.commit)
    guard !aliases(in: pages, mayAsk: true).contains(where: \.isInUse) else {
      throw DeviceError("queued work still uses the address of a page that has moved")
    }
    replace(pages, committed: true)
  }

  public func decommit(_ pages: Extent) throws(DeviceError) {
    try failIfAsked(.decommit)
    expectIdle(pages, "pages decommitted in use")
    replace(pages, committed: false)
  }

  public func move(_ source: Extent, to target: Extent, busyOn: Stream?) -> Int {
    // The host cannot move a file's pages.
    if traits.ordering == .immediate && source.heap.backing == .spill { return 0 }
    if shouldFail(.move) { return 0 }
    expect(source.heap.backing == target.heap.backing, "pages moved to another backing")
    expect(queue.streams(using: source).allSatisfy { $0 == busyOn }, "pages moved in use")
    let isBlocked = aliases(in: target, mayAsk: true).contains {
      $0.isInUse && $0.current &- source.start != $0.address - target.start
    }
    if isBlocked { return 0 }
    for (from, to) in zip(aliasable(source), aliasable(target)) {
      aliasTable.move(from, to: to, departure: busyOn.map(queue.position))
    }
    queue.follow(source, to: target)
    mark(source, committed: false)
    mark(target, committed: true)
    return source.length
  }

  public func aliases(in gap: Extent, mayAsk: Bool) -> [Alias] {
    aliasable(gap).compactMap { aliasTable.alias(at: $0, on: queue, mayAsk: mayAsk) }
  }

  public func recycle(_ pages: Extent) throws(DeviceError) {
    guard shouldFail(.recycle) else { return }
    guard queue.streams(using: pages).isEmpty else { return }
    replace(pages, committed: false)
    throw DeviceError("recycle was made to fail")
  }

  public func makeFence(on stream: Stream) throws(DeviceError) -> Fence {
    try failIfAsked(.makeFence)
    nextToken += 16
    fences[Fence(nextToken)] = queue.position(on: stream)
    return Fence(nextToken)
  }

  public func hasPassed(_ fence: Fence) -> Bool { fences[fence].map(queue.hasPassed) ?? true }

  public func releaseFence(_ fence: Fence) {
    expect(fences.removeValue(forKey: fence) != nil, "a fence released twice")
  }

  public func synchronize() { queue.finish(leaving: 0) }

  public func makeBuffer(_ extent: Extent) throws(DeviceError) -> Address {
    try failIfAsked(.makeBuffer)
    expect(extent.length <= traits.maxBufferLength, "an oversized buffer")
    expect(extent.offset % traits.alignment == 0, "a misaligned buffer")
    expect(extent.offset + extent.length <= extent.heap.size, "a buffer outside its heap")
    expectIdle(extent, "a buffer placed over one in use")
    nextToken += 16
    buffers[nextToken] = extent
    bufferCounts[extent.heap.base, default: 0] += 1
    return nextToken
  }

  public func releaseBuffer(_ buffer: Address) {
    expect(!isBusy(buffer), "a buffer released in use")
    let extent = buffers.removeValue(forKey: buffer)
    expect(extent != nil, "a buffer released twice")
    if let extent { bufferCounts[extent.heap.base, default: 0] -= 1 }
  }

  public func isBusy(_ buffer: Address) -> Bool {
    buffers[buffer].map { !queue.streams(using: $0).isEmpty } ?? false
  }

  /// The addresses that a block covers, which on a device with buffer objects it does not reveal.
  public func span(of address: Address, size: Int) -> Range<Address> {
    let start = buffers[address]?.start ?? address
    return start..<start + Address(size)
  }

  /// Queues an operation that uses a block. A device like the host has no queue, and ignores it.
  public func submit(using address: Address, size: Int, on stream: Stream = 0) {
    guard traits.ordering != .immediate else { return }
    queue.submit(using: span(of: address, size: size), on: stream)
  }

  /// The pages' addresses, or none on a device without aliases.
  private func aliasable(_ pages: Extent) -> StrideTo<Address> {
    let length = traits.ordering == .streams ? pages.length : 0
    return stride(from: pages.start, to: pages.start + Address(length), by: traits.pageSize)
  }

  /// Unlike a move, this ends whatever was mapped there.
  private func replace(_ pages: Extent, committed: Bool) {
    for address in aliasable(pages) { aliasTable.clear(address) }
    mark(pages, committed: committed)
  }

  private func mark(_ pages: Extent, committed: Bool) {
    expect((pages.offset | pages.length) % traits.pageSize == 0, "part of a page")
    for page in stride(from: pages.offset, to: pages.offset + pages.length, by: traits.pageSize) {
      if committed {
        expect(heaps[pages.heap.base]?.insert(page).inserted == true, "a page committed twice")
      } else {
        expect(heaps[pages.heap.base]?.remove(page) != nil, "a page decommitted twice")
      }
    }
    heldBytes += committed ? pages.length : -pages.length
  }

  private func failIfAsked(_ call: Call) throws(DeviceError) {
    if shouldFail(call) { throw DeviceError("\(call) was made to fail") }
  }

  private func expectIdle(_ extent: Extent, _ violation: String) {
    expect(queue.streams(using: extent).isEmpty, violation)
  }

  private func expect(_ holds: Bool, _ violation: String) {
    if !holds && !violations.contains(violation) { violations.append(violation) }
  }
}
