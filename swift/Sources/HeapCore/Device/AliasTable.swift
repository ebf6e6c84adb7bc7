/// The calls with which an `AliasTable` maps pages.
public protocol PageMapper {
  associatedtype Page: FixedWidthInteger
  /// Stands for the work that was queued when some pages moved.
  associatedtype Departure

  var pageSize: Int { get }

  func map(_ page: Page, at address: Address) throws(DeviceError)
  func unmap(at address: Address)
  func release(_ page: Page)
  func isOver(_ departure: Departure) -> Bool
}

/// Which physical page is mapped at which address, for a device with `PageAliasing`.
///
/// A page that moves stays mapped at its old address too, as an alias: queued work may still use
/// it there, and should the page come back, that takes no call.
public struct AliasTable<Mapper: PageMapper> {
  public typealias Page = Mapper.Page

  private struct Alias {
    var page: Page
    var departure: Mapper.Departure?
  }

  public var mapper: Mapper
  private var pages = IntMap<Address, Page>()
  private var aliases = IntMap<Address, Alias>()
  /// Every address that a page is mapped at, ending with its current one.
  private var places = IntMap<Page, [Address]>()

  public init(_ mapper: Mapper) { self.mapper = mapper }

  /// Aliases included.
  public var mappedAddresses: [Address] { pages.keys + aliases.keys }

  public func page(aliasedAt address: Address) -> Address? {
    aliases[address].flatMap { places[$0.page]?.last }
  }

  public func isAliasInUse(at address: Address) -> Bool {
    aliases[address]?.departure.map { !mapper.isOver($0) } ?? false
  }

  /// Maps new pages to the whole extent, or to none of it.
  public mutating func create(_ extent: Extent, with makePage: () throws(DeviceError) -> Page)
    throws(DeviceError)
  {
    var made: [Page] = []
    do throws(DeviceError) {
      for _ in addresses(in: extent) { made.append(try makePage()) }
      try map(made, to: extent)
    } catch {
      made.forEach(mapper.release)
      throw error
    }
  }

  /// No queued work uses the pages, at any address.
  public mutating func release(_ extent: Extent) {
    for address in addresses(in: extent) { releasePage(at: address) }
  }

  /// The same for a heap, which is mostly empty, and is left with no alias either.
  public mutating func clear(_ heap: DeviceHeap) {
    for address in pages.keys.filter(heap.holds) { releasePage(at: address) }
    for address in aliases.keys.filter(heap.holds) { unmapAlias(at: address) }
  }

  /// Moves all of the pages, or none.
  public mutating func move(_ source: Extent, to target: Extent, after departure: Mapper.Departure?)
    throws(DeviceError)
  {
    try map(addresses(in: source).compactMap { pages[$0] }, to: target)
    for address in addresses(in: source) {
      guard let page = pages.removeValue(forKey: address) else { continue }
      aliases[address] = Alias(page: page, departure: departure)
    }
  }

  private func addresses(in extent: Extent) -> StrideTo<Address> {
    stride(from: extent.start, to: extent.start + Address(extent.length), by: mapper.pageSize)
  }

  private mutating func map(_ incoming: [Page], to target: Extent) throws(DeviceError) {
    var mapped: [Address] = []
    do throws(DeviceError) {
      for (page, address) in zip(incoming, addresses(in: target))
      where aliases[address]?.page != page {
        guard !isAliasInUse(at: address) else {
          throw DeviceError("queued work still uses the address of a page that has moved")
        }
        unmapAlias(at: address)
        try mapper.map(page, at: address)
        mapped.append(address)
      }
    } catch {
      mapped.forEach(mapper.unmap)
      throw error
    }
    for (page, address) in zip(incoming, addresses(in: target)) {
      forgetAlias(at: address)
      pages[address] = page
      places[page] = (places.removeValue(forKey: page) ?? []) + [address]
    }
  }

  private mutating func releasePage(at address: Address) {
    guard let page = pages.removeValue(forKey: address) else { return }
    for place in places.removeValue(forKey: page) ?? [] {
      aliases[place] = nil
      mapper.unmap(at: place)
    }
    mapper.release(page)
  }

  private mutating func unmapAlias(at address: Address) {
    if forgetAlias(at: address) { mapper.unmap(at: address) }
  }

  @discardableResult
  private mutating func forgetAlias(at address: Address) -> Bool {
    guard let page = aliases.removeValue(forKey: address)?.page else { return false }
    places[page]?.removeAll { $0 == address }
    return true
  }
}
