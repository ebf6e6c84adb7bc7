/// A heap is a range of addresses, in which pages come and go.
public protocol PageCommitting: Device {
  /// The addresses to reserve for a heap.
  var reservation: Int { get }

  /// Commits all of the pages, or none.
  func commit(_ pages: Extent) throws(DeviceError)
  /// No queued work uses the pages.
  func decommit(_ pages: Extent) throws(DeviceError)
  /// Moves idle pages to uncommitted ones of the same backing, and returns how many bytes from
  /// the start it moved. Work queued on `busyOn` may still use them at the old address.
  func move(_ source: Extent, to target: Extent, busyOn: Stream?) -> Int
}

/// A page that moves stays mapped at its old address, and moving it back there is free.
public protocol PageAliasing: PageCommitting {
  /// The page that has left this uncommitted address, if it is still mapped there.
  func page(aliasedAt address: Address) -> Address?
  /// Whether queued work may still use the alias, so that no other page can go there.
  func isAliasInUse(at address: Address) -> Bool
}

/// Work goes on after the call that queued it has returned.
public protocol Queueing: Device {
  /// Waits for all queued work. Called without the lock, when no flush callback is set.
  func synchronize()
}

/// A stream may split and merge its own freed blocks at once. Others wait for a fence.
public protocol Fencing: Queueing {
  /// A fence that passes when the work now queued on `stream` has finished.
  func makeFence(on stream: Stream) throws(DeviceError) -> Fence
  /// The same, before freed memory leaves its stream. It may wait for other streams' work too.
  func makeEpochFence(on stream: Stream) throws(DeviceError) -> Fence
  func hasPassed(_ fence: Fence) -> Bool
  func releaseFence(_ fence: Fence)
}

/// Each block is an object that says whether it is busy. Its own stream may reuse it whole.
public protocol BufferMaking: Queueing {
  /// Makes the object that callers use as the block's address.
  func makeBuffer(_ extent: Extent) throws(DeviceError) -> Address
  func releaseBuffer(_ buffer: Address)
  /// Whether queued work still uses the buffer.
  func isBusy(_ buffer: Address) -> Bool
  /// Whether it stayed busy long after its work had ended, so that no wait will free it.
  func isLeaked(_ buffer: Address) -> Bool
  /// Waits briefly for buffers that were busy though their work had ended, and returns false if
  /// there were none. Called without the lock.
  func awaitReleases() -> Bool
}

/// There is slower memory past the limit.
public protocol Spilling: Device {
  /// Where that is, for the warning that paging began. Nil keeps it quiet.
  var spillPlace: String? { get }

  /// The most spilled bytes that the allocator can hold now, counting those that it has.
  /// Throws the reason when nothing can spill.
  func spillCapacity(spilled: Int) throws(DeviceError) -> Int
}

/// One heap can have pages of both backings.
public protocol Straddling: Spilling, PageCommitting {
  /// Commits all of the pages or none, whatever the backing of their heap.
  func commit(_ pages: Extent, as backing: Backing) throws(DeviceError)
}

/// Giving memory back may wait for queued work, which should not be done under the lock.
public protocol SlowlyReleasing: Device {
  /// Only notes what `purge` gives back. The device finishes that before it takes more memory.
  func postponingReleases(_ purge: () -> Void)
  /// Called with or without the lock.
  func finishReleases()
}

/// Spilled pages are those of files.
public protocol FileSpilling: Spilling, PageCommitting {
  /// Throws if `folder` cannot hold spill files; otherwise new spill heaps go there.
  func setSpillFolder(_ folder: String?) throws(DeviceError)
  /// Spilled pages with dead contents are about to be written again. Throws if they were lost,
  /// and they then count as decommitted.
  func recycle(_ pages: Extent) throws(DeviceError)
  /// Gives back the disk of adopted mappings that the program has unmapped, and of snapshots whose
  /// children have ended. True if there was any. Unless it is `thorough`, it may leave some.
  func releaseUnusedFiles(thorough: Bool) -> Bool
}

/// A forked child can go on using the device, and sees every block as it was at the fork.
///
/// `used` are the pages under the blocks in spill heaps and inherited ones, in order in each heap.
public protocol ForkSurviving: Device {
  /// Takes the room that a fork would need just now, and keeps it for a moment.
  func reserveSnapshot(of used: [Extent]) throws(DeviceError)
  func willFork(used: [Extent])
  func didForkInParent()
  /// Ends the process if the child could not be given its own spilled blocks.
  func didForkInChild()
}

public protocol PeerSharing: Device {
  /// Lets another GPU use this one's memory, present and future.
  func allowAccess(from ordinal: Int) throws(DeviceError)
}

public protocol PressureReporting: Device {
  /// Whether the system has asked for memory back since the last call.
  func takePressureEvent() -> Bool
}

/// It notices requests that a real device would punish, and `validate` reports them.
public protocol MisuseReporting: Device {
  var violations: [String] { get }
}

/// Those that the allocator itself calls on, looked up once: a cast is slow, and can need memory.
struct Abilities {
  let queue: (any Queueing)?
  let streams: (any StreamOrdering)?
  let buffers: (any BufferMaking)?
  let spilling: (any Spilling)?
  let straddling: (any Straddling)?
  let slowReleases: (any SlowlyReleasing)?
  let files: (any FileSpilling)?
  let forks: (any ForkSurviving)?
  let peers: (any PeerSharing)?
  let pressure: (any PressureReporting)?
  let misuse: (any MisuseReporting)?
  let accounting: (any Accounting)?
  let diskMeter: (any DiskMetering)?
  let reserving: (any Reserving)?
  let demandPaging: (any DemandPaging)?
  let copyOnWrite: (any CopyingOnWrite)?
  let copying: (any Copying)?
  let hinting: (any Hinting)?
  let adopting: (any Adopting)?

  init(of device: any Device) {
    queue = device as? any Queueing
    streams = device as? any StreamOrdering
    buffers = device as? any BufferMaking
    spilling = device as? any Spilling
    straddling = device as? any Straddling
    slowReleases = device as? any SlowlyReleasing
    files = device as? any FileSpilling
    forks = device as? any ForkSurviving
    peers = device as? any PeerSharing
    pressure = device as? any PressureReporting
    misuse = device as? any MisuseReporting
    accounting = device as? any Accounting
    diskMeter = device as? any DiskMetering
    reserving = device as? any Reserving
    demandPaging = device as? any DemandPaging
    copyOnWrite = device as? any CopyingOnWrite
    copying = (device as? any Copying).flatMap { $0.canCopy ? $0 : nil }
    hinting = device as? any Hinting
    adopting = device as? any Adopting
  }
}
