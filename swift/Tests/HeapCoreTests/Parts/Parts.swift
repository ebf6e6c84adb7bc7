import Testing
import VirtualDevice

@testable import HeapCore

/// The parts on a virtual device, with no allocator.
final class Parts {
  let device: VirtualDevice
  let supply: Supply
  var store: BlockStore
  var ledger = Ledger()
  var budget: GrowthBudget
  var inFlight: InFlight
  let page: Int

  init(_ like: Like) {
    let device = like.makeDevice()
    (self.device, page) = (device, device.traits.pageSize)
    supply = Supply(device: device)
    store = BlockStore(pageSize: device.traits.pageSize)
    budget = GrowthBudget(traits: device.traits, hasAliases: like == .cuda)
    inFlight = InFlight(device: device)
  }

  func request(_ size: Int, on stream: Stream = 0, isLarge: Bool = true) -> Request {
    Request(
      requested: size, size: size, span: size, stream: stream, pool: 0,
      kind: Arena.Kind(isLarge: isLarge, backing: .resident, policy: .adaptive))
  }

  /// A live block straight from the supply, or nil if it would pass the ceiling.
  func grow(_ request: Request, within ceiling: Int = unlimited) throws -> Ref<Block>? {
    let arena = store.reserveRecords() ? store.openArena(for: request) : nil
    let growth = Growth(
      request: request, arena: try #require(arena), ceiling: ceiling, isCapturing: false)
    return try supply.grow(growth, &store, &ledger, &budget)
  }

  @discardableResult
  func take(_ size: Int, _ backing: Backing = .resident, on stream: Stream = 0) throws -> Ref<Block>
  {
    let request = request(size, on: stream)
    let block = try #require(try grow(backing == .spill ? request.spilled : request))
    block.requested = size
    store.register(block)
    inFlight.handOut(block)
    return block
  }

  func free(_ block: Ref<Block>, afterUseOn stream: Stream? = nil) {
    if let stream { device.submit(using: block.address, size: block.size, on: stream) }
    inFlight.take(block, &store, &ledger)
  }

  func reclaim(thorough: Bool = true) { inFlight.reclaim(thorough: thorough, &store, &ledger) }

  var problems: [String] {
    var audit = Audit()
    store.check(&audit, alignment: device.traits.alignment)
    inFlight.check(&audit, store)
    return audit.problems + device.violations
  }
}
