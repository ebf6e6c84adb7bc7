/// A block can be copied between the two backings while the device works on.
public protocol Copying: Fencing, Spilling {
  /// A driver may be too old.
  var canCopy: Bool { get }
  /// How long streams have stood idle in `follow`, as far as the device has got.
  var idleNanoseconds: Int { get }

  /// Starts once the work now queued on `stream` has finished. Each direction keeps its order, and
  /// a copy within one backing runs on `stream` itself. Returns a fence for its end, and the stream
  /// that it runs on.
  func startCopy(from source: Extent, to target: Extent, after stream: Stream) throws(DeviceError)
    -> (fence: Fence, stream: Stream)
  /// Puts later work on `stream` behind a copy. The caller does not wait.
  func follow(_ fence: Fence, on stream: Stream) throws(DeviceError)
  /// The same for every stream, and called without the lock. Only during a capture, such as one of
  /// the caller's `stream`, does the caller wait instead.
  func publish(_ fence: Fence, from stream: Stream)
}

/// The pages of files can be read ahead and written behind, at their own addresses.
///
/// This is all called without the allocator's lock, and never in a forked child. The moves are
/// only hints, and harmless whatever has become of the addresses meanwhile.
public protocol Hinting: FileSpilling {
  /// How many bytes of files RAM can hold beside everything else.
  var roomForFiles: Int { get }

  /// Each direction keeps its order. The fence needs no release.
  func startHint(_ direction: Direction, _ bytes: Range<Address>) -> Fence
  /// Returns the nanoseconds that it took.
  func awaitHint(_ fence: Fence) -> Int

  /// Lets spilled pages be mapped whole again, and keeps their contents. This alone needs the lock.
  func mapAfresh(_ pages: Extent)
}

/// Writing to a private mapping of a file, such as a checkpoint's, makes memory that cannot page.
/// A spill file can take the mapped one's place first.
public protocol Adopting: FileSpilling {
  /// The bytes of such files, as of the latest `releaseUnusedFiles`.
  var adoptedBytes: Int { get }

  /// Keeps the contents, and whatever other threads write meanwhile.
  func adopt(_ bytes: Range<Address>) throws(DeviceError)

  // The rest is called without the lock, one call at a time. Listing the process's mappings is
  // slow, so unless it `isUrgent` it is done only now and then. In between, the answer may be nil.

  func backing(of bytes: Range<Address>, isUrgent: Bool) -> ForeignBacking?
  /// The bytes of all such mappings that are larger than `least`, written or not.
  func privateMappingBytes(over least: Int, isUrgent: Bool) -> Int?
  /// There is a new one, perhaps where another was.
  func forgetMappings()
  /// How much of one has been written.
  func writtenBytes(in bytes: Range<Address>) -> Int
  /// Whether a forked child has those written pages too, going by a sample.
  func isSharedWithChild(_ bytes: Range<Address>) -> Bool
}

/// What lies behind memory that is not the allocator's.
public enum ForeignBacking: Sendable {
  /// A file on a disk, which writing does not change.
  case privateFile
  /// Any other mapping of such a file.
  case file
  case other
}

public enum Direction: Int, CaseIterable, Sendable { case fetch, eviction }
