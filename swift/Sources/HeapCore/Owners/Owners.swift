import CSystem

/// Stands for whoever made a block. Only the caller knows what it means, and 0 is unknown.
public typealias Owner = UInt32

/// What one owner holds.
public struct Holder: Equatable, Sendable {
  public var owner: Owner
  public var now: Holding
  public var atPeak: Holding
  /// At the peak that no reset forgets.
  public var atHighestPeak: Holding
  public var atMark: Holding
  public var trend: OwnerTrend
  /// The same, up to an eighth of the run ago. It outlasts the frees with which a program ends.
  public var recentTrend: OwnerTrend
}

/// The owner of each live block, and what each owner holds: now, at the peak, and over time.
///
/// Time is counted in allocations. Where the process has no memory for a record, the block goes
/// uncounted.
struct Owners: ~Copyable {
  /// Larger numbers count as unknown.
  static var largest: Owner { 1 << 20 }

  private struct Entry: Linked, Addressed {
    var previous: Ref<Entry>?
    var next: Ref<Entry>?
    var address: Address
    var bytes: Int
    var birth: Int
    var step: Int
    var owner: Owner
  }

  private var entries = RecordPool<Entry>()
  private var byAddress = AddressTable<Entry>()
  private var newestFirst = LinkedList<Entry>()
  /// By owner.
  private var accounts = UnsafeMutableBufferPointer<Account>(start: nil, count: 0)
  private var (clock, step, nextReview) = (0, 0, 0)
  private var (peakBytes, highestPeakBytes) = (0, 0)
  private var moments = Moments()
  private var recent = RecentEvents()
  private(set) var liveBytes = 0

  deinit {
    entries.destroy()
    byAddress.destroy()
    free(accounts.baseAddress)
  }

  var recentEvents: [Event] { recent.oldestFirst }

  subscript(address: Address) -> Owner? { byAddress[address]?.owner }

  @inline(never)
  mutating func add(_ address: Address, bytes: Int, owner: Owner) {
    if clock >= nextReview { keepRecentTrends() }
    clock += 1
    adopt(address, bytes: bytes, owner: owner)
    recent.add(.alloc, address, bytes: bytes, owner: owner)
  }

  /// Counts a block that was live before, and so says nothing of growth.
  mutating func adopt(_ address: Address, bytes: Int, owner: Owner = 0) {
    guard reserveAccount(for: owner), entries.reserve(1), byAddress.reserve() else { return }
    let entry = entries.make(
      Entry(address: address, bytes: bytes, birth: clock, step: step, owner: owner))
    byAddress.insert(entry)
    newestFirst.push(entry)
    accounts[Int(owner)].allocate(bytes, at: clock, step: step, moments)
    liveBytes += bytes
    if liveBytes > peakBytes { (peakBytes, moments.peak) = (liveBytes, clock) }
    if liveBytes > highestPeakBytes { (highestPeakBytes, moments.highestPeak) = (liveBytes, clock) }
  }

  @inline(never)
  mutating func remove(_ address: Address) {
    guard let entry = byAddress[address] else { return }
    accounts[Int(entry.owner)].free(entry.bytes, life: clock - entry.birth, moments)
    liveBytes -= entry.bytes
    recent.add(.free, address, bytes: entry.bytes, owner: entry.owner)
    byAddress.remove(entry)
    newestFirst.remove(entry)
    entries.recycle(entry)
  }

  /// The same block has a new address. Returns its owner.
  mutating func move(_ address: Address, to new: Address) -> Owner {
    guard let entry = byAddress[address] else { return 0 }
    byAddress.remove(entry)
    entry.address = new
    byAddress.insert(entry)
    recent.add(.free, address, bytes: entry.bytes, owner: entry.owner)
    recent.add(.alloc, new, bytes: entry.bytes, owner: entry.owner)
    return entry.owner
  }

  /// As if the block had always been that owner's. False if nothing changed.
  mutating func give(_ address: Address, to owner: Owner) -> Bool {
    guard let entry = byAddress[address], entry.owner != owner, reserveAccount(for: owner) else {
      return false
    }
    let block = Holding(bytes: entry.bytes, blocks: 1)
    accounts[Int(entry.owner)].transfer(Holding() - block, born: entry.birth, moments)
    accounts[Int(owner)].transfer(block, born: entry.birth, moments)
    entry.owner = owner
    return true
  }

  mutating func endStep() { step += 1 }

  mutating func mark() {
    clock += 1
    moments.mark = clock
  }

  mutating func resetPeak() {
    clock += 1
    (peakBytes, moments.peak) = (liveBytes, clock)
  }

  /// Each owner that has anything to show, in time linear in blocks and owners.
  mutating func holders() -> [Holder] {
    survey()
    return accounts.indices.compactMap {
      accounts[$0].holder(Owner($0), at: clock, moments)
    }
  }

  /// The gaps grow, so that this takes a constant time for each allocation.
  private mutating func keepRecentTrends() {
    survey()
    for owner in accounts.indices { accounts[owner].keepTrend(at: clock) }
    nextReview = clock + clock / 8 + accounts.count / 16 + 1
  }

  private mutating func survey() {
    for owner in accounts.indices { accounts[owner].beginSurvey() }
    for entry in newestFirst {
      accounts[Int(entry.owner)].survey(entry.bytes, age: clock - entry.birth, step: entry.step)
    }
  }

  private mutating func reserveAccount(for owner: Owner) -> Bool {
    if owner < accounts.count { return true }
    let count = max(16, 2 * Int(owner))
    guard let larger = zeroed(Account.self, count: count) else { return false }
    if let old = accounts.baseAddress { larger.update(from: old, count: accounts.count) }
    free(accounts.baseAddress)
    accounts = UnsafeMutableBufferPointer(start: larger, count: count)
    return true
  }
}
