import HeapCore

/// It maps pages through the same `AliasTable` as the real device, so a replay predicts the card.
public final class VirtualCUDA: VirtualPages, PageAliasing, Copying, StreamOrdering {
  private final class Mapper: PageMapper {
    let pageSize = DeviceTraits.cudaPageSize
    let queue: ScriptedQueue
    let link = VirtualLink(.pcie)
    var mappings = 0

    init(queue: ScriptedQueue) { self.queue = queue }

    func map(_ page: Int, at address: Address) {
      mappings += 1
      link.delayProgram(by: link.mappingNanoseconds)
    }

    func unmap(at address: Address) {}
    func release(_ page: Int) {}

    func isOver(_ departure: (position: ScriptedQueue.Position, time: Int)) -> Bool {
      queue.hasPassed(departure.position) && departure.time <= link.programTime
    }
  }

  private var copyEnds: [Fence: Int] = [:]
  private var table: AliasTable<Mapper>
  private var fences: [Fence: ScriptedQueue.Position] = [:]
  /// Of pages and of fences.
  private var serial = 0
  /// Those that another library is recording into a graph.
  public var capturedStreams: Set<Stream> = []
  public private(set) var idleNanoseconds = 0

  public init() {
    let queue = ScriptedQueue()
    table = AliasTable(Mapper(queue: queue))
    super.init(queue: queue, alignment: 512, pageSize: DeviceTraits.cudaPageSize, costs: .cuda)
    traits.paysForEachSpilledAccess = true
  }

  public var link: VirtualLink { table.mapper.link }
  /// How often a page was mapped, which is what costs the real driver time.
  public var mappings: Int { table.mapper.mappings }

  public override var objectCount: Int { super.objectCount + fences.count }

  public override func releaseHeap(_ heap: DeviceHeap) {
    table.clear(heap)
    super.releaseHeap(heap)
  }

  public override func decommit(_ pages: Extent) throws(DeviceError) {
    try super.decommit(pages)
    table.release(pages)
  }

  public func page(aliasedAt address: Address) -> Address? { table.page(aliasedAt: address) }
  public func isAliasInUse(at address: Address) -> Bool { table.isAliasInUse(at: address) }

  public func makeFence(on stream: Stream) throws(DeviceError) -> Fence {
    try failIfAsked(.makeFence)
    serial += 1
    fences[Fence(serial)] = queue.position(on: stream)
    return Fence(serial)
  }

  public func makeEpochFence(on stream: Stream) throws(DeviceError) -> Fence {
    try makeFence(on: stream)
  }

  public func hasPassed(_ fence: Fence) -> Bool { fences[fence].map(queue.hasPassed) ?? true }

  public func releaseFence(_ fence: Fence) {
    expect(fences.removeValue(forKey: fence) != nil, "a fence released twice")
    copyEnds[fence] = nil
  }

  public var canCopy: Bool { true }

  public func startCopy(from source: Extent, to target: Extent, after stream: Stream)
    throws(DeviceError) -> (fence: Fence, stream: Stream)
  {
    link.delayProgram(by: VirtualLink.copyingNanoseconds)
    if source.heap.backing == target.heap.backing {
      let fence = try makeFence(on: stream)
      link.work(nanoseconds: Int(Double(source.length) / link.rates.within))
      copyEnds[fence] = link.deviceTime
      return (fence, stream)
    }
    let direction: Direction = target.heap.backing == .resident ? .fetch : .eviction
    let line = Stream.max - Stream(direction.rawValue)
    let fence = try makeFence(on: line)
    copyEnds[fence] = link.start(direction, bytes: source.length)
    return (fence, line)
  }

  public func follow(_ fence: Fence, on stream: Stream) {
    expect(!isCapturing(stream), "a graph made to wait for a copy")
    idleNanoseconds += link.stallDevice(until: copyEnds[fence] ?? 0)
  }

  public func publish(_ fence: Fence, from stream: Stream) {}

  public func beginSearch() {}
  public func declare(_ stream: Stream) {}
  public func isDeclared(_ stream: Stream) -> Bool { true }
  public func isCapturing(_ stream: Stream) -> Bool { capturedStreams.contains(stream) }

  public func synchronize(withinNanoseconds patience: Int) -> Bool {
    synchronize()
    return true
  }

  public func synchronize() {
    queue.waitForAll()
    expect(capturedStreams.isEmpty, "a wait during a capture")
    link.waitForDevice()
  }

  override func map(_ pages: Extent) throws(DeviceError) {
    try table.create(pages) {
      serial += 1
      return serial
    }
  }

  override func remap(_ source: Extent, to target: Extent, busyOn: Stream?) -> Bool {
    let departure = busyOn.map { (queue.position(on: $0), link.deviceTime) }
    guard (try? table.move(source, to: target, after: departure)) != nil else { return false }
    queue.follow(source, to: target)
    return true
  }
}
