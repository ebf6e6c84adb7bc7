// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import Paging
import VirtualDevice

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_connect")
#endif
public func mh_pager_connect(_ allocator: OpaquePointer!, _ given: UnsafePointer<mh_pager_client>!)
{
  guard let calls = given?.pointee else { return pager(of: allocator)?.connect(nil) ?? () }
  let client = Client()
  if let observe = calls.observe { client.setObserving = { observe(calls.context, $0.rawValue) } }
  if let take = calls.take_turn { client.takeTurn = turnTaker(take, calls.context) }
  if let seize = calls.seize {
    client.seize = {
      let answer = Int(seize(calls.context, UnsafeMutableRawPointer(bitPattern: $0)))
      return answer == MH_SEIZED ? nil : answer == MH_BUSY ? .forNow : .forGood
    }
  }
  if let moved = calls.moved {
    client.moved = { moved(calls.context, .init(bitPattern: $0), .init(bitPattern: $1)) }
  }
  if let list = calls.list {
    client.list = {
      var blocks: [MovableBlock] = []
      let append: mh_visit_movable = { blocks, address, birth, isIdle in
        blocks?.assumingMemoryBound(to: [MovableBlock].self).pointee.append(
          MovableBlock(
            address: Address(bitPattern: address), birth: Int(clamping: birth), isIdle: isIdle != 0)
        )
      }
      withUnsafeMutablePointer(to: &blocks) { list(calls.context, append, $0) }
      return blocks
    }
  }
  pager(of: allocator)?.connect(client)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_count_operators")
#endif
public func mh_pager_count_operators(_ allocator: OpaquePointer!, _ count: UInt32) {
  pager(of: allocator)?.countOperators(Int(count))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_reach")
#endif
public func mh_pager_reach(_ pattern: Int32, _ bytes: UInt64, _ rows: UInt64, _ matrices: UInt64)
  -> UInt64
{
  let access: AccessPattern =
    switch Int(pattern) {
    case MH_ACCESS_PARTIAL: .partial
    case MH_ACCESS_PRODUCT: .product(rows: Int(clamping: rows), matrices: Int(clamping: matrices))
    case MH_ACCESS_REPEATED: .repeated
    default: .once
    }
  return UInt64(access.reach(of: Int(clamping: bytes)))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_begin")
#endif
public func mh_pager_begin(
  _ allocator: OpaquePointer!, _ stream: mh_stream, _ uses: UnsafeMutablePointer<mh_use>!,
  _ count: Int
) {
  translating(uses, count) { pager(of: allocator)?.begin(&$0, on: stream) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_end")
#endif
public func mh_pager_end(
  _ allocator: OpaquePointer!, _ stream: mh_stream, _ name: UInt32,
  _ uses: UnsafeMutablePointer<mh_use>!, _ count: Int
) {
  translating(uses, count) { pager(of: allocator)?.end(name, &$0, on: stream) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_note_mapping")
#endif
public func mh_pager_note_mapping(_ allocator: OpaquePointer!, _ size: UInt64) {
  pager(of: allocator)?.noteNewMapping(of: min(Int(clamping: size), unlimited))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_note_fork")
#endif
public func mh_pager_note_fork(_ allocator: OpaquePointer!) { pager(of: allocator)?.noteFork() }

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_forget_mapping")
#endif
public func mh_pager_forget_mapping(
  _ allocator: OpaquePointer!, _ address: UnsafeMutableRawPointer!
) {
  pager(of: allocator)?.forgetMapping(at: Address(bitPattern: address))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_get_stats")
#endif
public func mh_pager_get_stats(
  _ allocator: OpaquePointer!, _ stats: UnsafeMutablePointer<mh_pager_stats>!
) {
  let totals = pager(of: allocator)?.totals ?? Totals()
  stats?.pointee = mh_pager_stats(
    fetched: UInt64(totals.fetched), written: UInt64(totals.written),
    reached_offloaded: UInt64(totals.reachedOffloaded), adopted: UInt64(totals.adopted),
    waited_nanoseconds: UInt64(totals.waitedNanoseconds), period: UInt64(totals.period))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_walk_pins")
#endif
public func mh_pager_walk_pins(
  _ allocator: OpaquePointer!,
  _ visit: (@convention(c) (UnsafeMutableRawPointer?, UnsafePointer<CChar>?, UInt64) -> Void)!,
  _ context: UnsafeMutableRawPointer!
) {
  for (reason, bytes) in pager(of: allocator)?.totals.pinned ?? [:] {
    visit?(context, reason, UInt64(bytes))
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_virtual_work")
#endif
public func mh_pager_virtual_work(
  _ allocator: OpaquePointer!, _ nanoseconds: UInt64, _ bytesOffloaded: UInt64
) -> UInt64 {
  guard let link = borrow(allocator, { $0.device as? VirtualCUDA })??.link else { return 0 }
  link.work(nanoseconds: Int(clamping: nanoseconds))
  link.work(nanoseconds: Int(Double(bytesOffloaded) / link.rates.fetch))
  return UInt64(link.deviceTime)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_allocate_output")
#endif
public func mh_pager_allocate_output(
  _ allocator: OpaquePointer!, _ size: Int,
  _ address: UnsafeMutablePointer<UnsafeMutableRawPointer?>!
) -> mh_status {
  call(allocator) { heap throws(AllocatorError) in
    guard let address else { throw null("address") }
    let latest = heap.takeLatest(UInt(bitPattern: size))
    let block = latest != 0 ? latest : try heap.allocateDense(UInt(bitPattern: size))
    address.pointee = UnsafeMutableRawPointer(bitPattern: block)
  }
}

/// Wraps a client's `take_turn`.
func turnTaker(
  _ take:
    @escaping @convention(c) (
      UnsafeMutableRawPointer?, (@convention(c) (UnsafeMutableRawPointer?) -> Void)?,
      UnsafeMutableRawPointer?
    ) -> Void, _ context: UnsafeMutableRawPointer?
) -> (() -> Void) -> Void {
  { body in
    withoutActuallyEscaping(body) { body in
      withUnsafePointer(to: body) {
        take(context, { $0?.load(as: (() -> Void).self)() }, .init(mutating: $0))
      }
    }
  }
}

func pager(of allocator: OpaquePointer?) -> Pager? {
  // No other kind of reclaimer is ever attached here, and a checked cast is slow.
  borrow(allocator) { $0.reclaimer.map { unsafeDowncast($0, to: Pager.self) } } ?? nil
}

private func translating(
  _ pointer: UnsafeMutablePointer<mh_use>?, _ count: Int, _ body: (inout [Use]) -> Void
) {
  let given = UnsafeMutableBufferPointer(start: pointer, count: pointer == nil ? 0 : count)
  var uses = given.map {
    var use = Use(
      address: Address(bitPattern: $0.address), size: min(Int(clamping: $0.size), unlimited),
      reached: Int(clamping: $0.reached))
    use.isWritten = Int($0.flags) & MH_USE_WRITTEN != 0
    use.mayBeWritten = Int($0.flags) & MH_USE_MAY_BE_WRITTEN != 0
    use.isNew = Int($0.flags) & MH_USE_NEW != 0
    use.pinReason = $0.pin_reason.map { String(cString: $0) }
    return use
  }
  body(&uses)
  for (index, use) in uses.enumerated() { given[index].origin = use.origin?.rawValue ?? 0 }
}
