/// Where memory comes from. A device makes system calls, and the core says when.
///
/// The allocator calls it with its lock held, from any thread, except where a method says not.
/// Whatever else a device can do, it says by conforming to a protocol in `Abilities.swift`.
public protocol Device: AnyObject {
  var traits: DeviceTraits { get }

  /// The most resident bytes that the allocator can hold now, counting the `resident` it has.
  func capacity(resident: Int) -> Int

  /// `size` is a multiple of the page size. With `PageCommitting` this only reserves addresses.
  func makeHeap(size: Int, backing: Backing) throws(DeviceError) -> DeviceHeap
  /// Also gives back whatever pages are still committed in the heap.
  func releaseHeap(_ heap: DeviceHeap)

  /// The bytes of a block as the CPU sees them, where it can.
  func contents(of extent: Extent, address: Address) -> UnsafeMutableRawPointer?
  /// Fills a block with 0xFF, after the work that is queued on `stream`.
  func poison(_ extent: Extent, address: Address, stream: Stream)
}
