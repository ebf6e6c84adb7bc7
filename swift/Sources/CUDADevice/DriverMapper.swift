import CCUDADriver
import HeapCore

/// The work that was queued when some pages moved.
final class Departure {
  private let streams: Streams
  private let fence: Fence
  private var isKnownOver = false
  private var askedInSearch: Int?

  init(_ streams: Streams) throws(DeviceError) {
    self.streams = streams
    fence = try streams.makeFence()
  }

  deinit { streams.release(fence) }

  /// One search for a place can ask about the same work thousands of times.
  func isOver(inSearch search: Int) -> Bool {
    guard !isKnownOver, askedInSearch != search else { return isKnownOver }
    (isKnownOver, askedInSearch) = (streams.hasPassed(fence), search)
    return isKnownOver
  }
}

/// The driver's calls on single pages. They expect the GPU's context.
struct DriverMapper: PageMapper {
  private let gpu: GPU
  private let releases: Releases
  /// The GPUs that may use the pages.
  private var users: [cu_access]
  var searches = 0

  init(on gpu: GPU, releases: Releases) {
    self.gpu = gpu
    self.releases = releases
    users = [Self.access(for: gpu.id)]
  }

  var pageSize: Int { gpu.pageSize }

  func map(_ page: Handle, at address: Address) throws(DeviceError) {
    try gpu.driver.check(gpu.driver.map(address, pageSize, 0, page, 0), "map a page")
    let status = gpu.driver.setAccess(address, pageSize, users, users.count)
    if status != 0 { unmap(at: address) }
    try gpu.driver.check(status, "open a page")
  }

  func unmap(at address: Address) { releases.make(.unmap(address)) }
  func release(_ page: Handle) { releases.make(.release(page)) }

  func isOver(_ departure: Departure) -> Bool { departure.isOver(inSearch: searches) }

  /// Lets another GPU use the pages at `addresses`, and all that are mapped later.
  mutating func admit(_ peer: Int32, to addresses: [Address]) throws(DeviceError) {
    guard !users.contains(where: { $0.location.id == peer }) else { return }
    let access = [Self.access(for: peer)]
    for address in addresses {
      try gpu.driver.check(gpu.driver.setAccess(address, pageSize, access, 1), "share a page")
    }
    users += access
  }

  private static func access(for id: Int32) -> cu_access {
    cu_access(
      location: cu_location(type: Int32(cu_location_device), id: id),
      flags: Int32(cu_access_read_write))
  }
}
