/// Places blocks in heaps from one device. It deals in offsets, and never touches their bytes.
///
/// It has the lock and the ladder, in `Allocator+Ladder.swift`. The state is in its parts, none of
/// which knows of it. Public methods take the lock, and all others expect it to be held.
public final class Allocator: @unchecked Sendable {
  public let device: any Device
  public let traits: DeviceTraits
  /// In a forked child, of a device that does not survive a fork. Callers check this first: only
  /// `abandon` and the methods that read are allowed then.
  public internal(set) var isOrphaned = false

  let lock = Lock()
  let isTended: Bool
  let abilities: Abilities
  var settings = Settings()
  var spillFolderNames = LastingTexts()
  var pagingCallback: ((Int) -> Bool)?
  var flushCallback: (() -> FlushOutcome)?
  var waitCallback: ((_ mayDrain: Bool) -> WaitOutcome)?
  var ownerCallbacks: OwnerCallbacks?

  let slabs: SlabCache
  var budget: GrowthBudget
  var inFlight: InFlight
  let supply: Supply
  var store: BlockStore
  var ledger: Ledger
  /// Only on a device whose memory takes RAM when it is touched.
  var footprint: Footprint?
  var cacheLimit = CacheLimit()
  var forkWatch = ForkWatch()
  var workerWatch = WorkerWatch()
  var thrashWatch = ThrashWatch()
  /// Empty unless there are `ownerCallbacks`.
  var owners = Owners()
  /// It waits until the lock can be let go, to ask who the holders are.
  var unsaidWarning: String?
  /// Set it only before the allocator is shared between threads.
  public var reclaimer: (any Reclaimer)?
  /// Whether it has ever had live blocks freed, to be made again later.
  var hasDropped = false
  /// Empty unless there is a `reclaimer`.
  var watchlist = Watchlist()

  /// With `isTended`, a background thread returns the cache when it is idle or RAM is short.
  public init(device: any Device, settings: Settings = Settings(), isTended: Bool = false)
    throws(AllocatorError)
  {
    self.device = device
    self.isTended = isTended
    traits = device.traits
    abilities = Abilities(of: device)
    slabs = SlabCache(isWanted: abilities.queue == nil && device is any PageCommitting)
    budget = GrowthBudget(traits: device.traits, hasAliases: device is any PageAliasing)
    inFlight = InFlight(device: device)
    supply = Supply(device: device)
    store = BlockStore(pageSize: device.traits.pageSize)
    ledger = Ledger(sharesRAM: device.traits.takesSystemRAM)
    if let paging = abilities.demandPaging { footprint = Footprint(device: paging) }
    try configure { $0 = settings }
    Registry.add(self)
  }

  deinit {
    Registry.remove(self)
    lock.destroy()
    guard !isOrphaned else { return }
    abilities.queue?.synchronize()
    inFlight.releaseFences(store)
    slabs.releaseEverything(store)
    supply.releaseEverything(store)
  }

  @inline(__always) var hasQueue: Bool { abilities.queue != nil }
  @inline(__always) var hasBuffers: Bool { abilities.buffers != nil }
}
