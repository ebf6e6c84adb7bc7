import CCUDADriver
import HeapCore

/// Which physical page is mapped at which address. Its methods expect the GPU's context.
///
/// A page that moves stays mapped at its old address too, as an alias: queued work may still use
/// it there, and should the page come back, that costs no driver call.
struct PageTable {
  /// The work that was queued when some pages moved.
  private final class Departure {
    private let gpu: GPU
    private let event: Fence
    private var isKnownOver = false

    init(on gpu: GPU, stream: Stream) throws(DeviceError) {
      self.gpu = gpu
      event = try gpu.makeEventOnAllStreams(orOn: stream)
    }

    deinit { gpu.destroyEvent(event) }

    var isOver: Bool {
      isKnownOver = isKnownOver || gpu.hasPassed(event)
      return isKnownOver
    }
  }

  private struct Vacancy {
    var page: Handle
    var departure: Departure?

    var isUnused: Bool { departure?.isOver ?? true }
  }

  private let gpu: GPU
  private var pages: [Address: Handle] = [:]
  private var vacated: [Address: Vacancy] = [:]
  /// Every address that a page is mapped at, ending with its current one.
  private var places: [Handle: [Address]] = [:]
  /// The GPUs that may use the pages.
  private var users: [cu_access]

  init(on gpu: GPU) {
    self.gpu = gpu
    users = [Self.access(for: gpu.id)]
  }

  /// Maps new pages to the whole extent, or to none of it.
  mutating func create(_ extent: Extent, like properties: cu_page_properties) throws(DeviceError) {
    var (properties, made) = (properties, [Handle]())
    let targets = Array(addresses(in: extent))
    do throws(DeviceError) {
      for _ in targets {
        var page: Handle = 0
        try driver.check(driver.createPage(&page, gpu.pageSize, &properties, 0), "make a page")
        made.append(page)
      }
      try map(made, to: targets)
    } catch {
      for page in made { _ = driver.releasePage(page) }
      throw error
    }
  }

  /// No queued work uses the pages, at any address.
  mutating func release(_ extent: Extent) {
    for address in addresses(in: extent) { releasePage(at: address) }
  }

  /// The same for a heap, which is mostly empty, and is left with no alias either.
  mutating func clear(_ heap: DeviceHeap) {
    for address in pages.keys.filter(heap.holds) { releasePage(at: address) }
    for address in vacated.keys.filter(heap.holds) { unmapAlias(at: address) }
  }

  /// Moves all of the pages, or none.
  mutating func move(_ source: Extent, to target: Extent, busyOn stream: Stream?)
    throws(DeviceError)
  {
    var departure: Departure?
    if let stream { departure = try Departure(on: gpu, stream: stream) }
    try map(addresses(in: source).compactMap { pages[$0] }, to: Array(addresses(in: target)))
    for address in addresses(in: source) {
      guard let page = pages.removeValue(forKey: address) else { continue }
      vacated[address] = Vacancy(page: page, departure: departure)
    }
  }

  func aliases(in gap: Extent, mayAsk: Bool) -> [Alias] {
    addresses(in: gap).compactMap { address in
      guard let old = vacated[address], let current = places[old.page]?.last else { return nil }
      return Alias(address: address, current: current, isInUse: !mayAsk || !old.isUnused)
    }
  }

  mutating func allowAccess(from peer: Int32) throws(DeviceError) {
    guard !users.contains(where: { $0.location.id == peer }) else { return }
    let access = [Self.access(for: peer)]
    // An alias needs it too, as it becomes the page's address again without a call.
    for address in Array(pages.keys) + vacated.keys {
      try driver.check(driver.setAccess(address, gpu.pageSize, access, 1), "share a page")
    }
    users += access
  }

  private var driver: Driver { gpu.driver }

  private func addresses(in extent: Extent) -> StrideTo<Address> {
    stride(from: extent.start, to: extent.start + Address(extent.length), by: gpu.pageSize)
  }

  /// Maps all of the pages, or none.
  private mutating func map(_ incoming: [Handle], to targets: [Address]) throws(DeviceError) {
    var mapped: [Address] = []
    do throws(DeviceError) {
      for (page, address) in zip(incoming, targets) where vacated[address]?.page != page {
        guard vacated[address]?.isUnused ?? true else {
          throw DeviceError("queued work still uses the address of a page that has moved")
        }
        unmapAlias(at: address)
        try driver.check(driver.map(address, gpu.pageSize, 0, page, 0), "map a page")
        mapped.append(address)
        try driver.check(driver.setAccess(address, gpu.pageSize, users, users.count), "open a page")
      }
    } catch {
      for address in mapped { _ = driver.unmap(address, gpu.pageSize) }
      throw error
    }
    for (page, address) in zip(incoming, targets) {
      forgetAlias(at: address)
      pages[address] = page
      places[page, default: []].append(address)
    }
  }

  /// These calls fail only once the context is lost, and its memory with it.
  private mutating func releasePage(at address: Address) {
    guard let page = pages.removeValue(forKey: address) else { return }
    for place in places.removeValue(forKey: page) ?? [] {
      vacated[place] = nil
      _ = driver.unmap(place, gpu.pageSize)
    }
    _ = driver.releasePage(page)
  }

  private mutating func unmapAlias(at address: Address) {
    if forgetAlias(at: address) { _ = driver.unmap(address, gpu.pageSize) }
  }

  @discardableResult
  private mutating func forgetAlias(at address: Address) -> Bool {
    guard let page = vacated.removeValue(forKey: address)?.page else { return false }
    places[page]?.removeAll { $0 == address }
    return true
  }

  private static func access(for id: Int32) -> cu_access {
    cu_access(
      location: cu_location(type: Int32(cu_location_device), id: id),
      flags: Int32(cu_access_read_write))
  }
}
