// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import VirtualDevice

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_create")
#endif
public func mh_pager_create(_ allocator: OpaquePointer!, _ given: UnsafePointer<mh_pager_client>!)
  -> OpaquePointer!
{
  let calls = given?.pointee ?? mh_pager_client()
  var client = Pager.Client()
  if let watch = calls.watch { client.setWatching = { watch(calls.context, $0 ? 1 : 0) } }
  if let take = calls.take_turn {
    client.takeTurn = { body in
      withoutActuallyEscaping(body) { body in
        withUnsafePointer(to: body) {
          take(calls.context, { $0?.load(as: (() -> Void).self)() }, .init(mutating: $0))
        }
      }
    }
  }
  if let seize = calls.seize {
    client.seize = {
      let answer = Int(seize(calls.context, UnsafeMutableRawPointer(bitPattern: $0)))
      return answer == MH_SEIZED ? nil : answer == MH_BUSY ? .forNow : .forGood
    }
  }
  if let moved = calls.moved {
    client.moved = { moved(calls.context, .init(bitPattern: $0), .init(bitPattern: $1)) }
  }
  let made = borrow(allocator) { $0.isOrphaned ? nil : Pager($0, client: client) } ?? nil
  return made.map { OpaquePointer(Unmanaged.passRetained($0).toOpaque()) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_destroy")
#endif
public func mh_pager_destroy(_ handle: OpaquePointer!) {
  if let handle { Unmanaged<Pager>.fromOpaque(UnsafeRawPointer(handle)).release() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_enable")
#endif
public func mh_pager_enable(_ handle: OpaquePointer!, _ isWanted: Int32) {
  pager(handle)?.setEnabled(isWanted != 0)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_begin")
#endif
public func mh_pager_begin(
  _ handle: OpaquePointer!, _ uses: UnsafeMutablePointer<mh_use>!, _ count: Int
) {
  translating(uses, count) { pager(handle)?.begin(&$0) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_end")
#endif
public func mh_pager_end(
  _ handle: OpaquePointer!, _ name: UInt32, _ uses: UnsafeMutablePointer<mh_use>!, _ count: Int
) {
  translating(uses, count) { pager(handle)?.end(name, &$0) }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_forget_mapping")
#endif
public func mh_pager_forget_mapping(_ handle: OpaquePointer!, _ address: UnsafeMutableRawPointer!) {
  pager(handle)?.forgetMapping(at: Address(bitPattern: address))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_get_stats")
#endif
public func mh_pager_get_stats(
  _ handle: OpaquePointer!, _ stats: UnsafeMutablePointer<mh_pager_stats>!
) {
  let totals = pager(handle)?.totals ?? Pager.Totals()
  stats?.pointee = mh_pager_stats(
    fetched: UInt64(totals.fetched), written: UInt64(totals.written),
    reached_away: UInt64(totals.reachedAway), adopted: UInt64(totals.adopted),
    waited_nanoseconds: UInt64(totals.waitedNanoseconds), period: UInt64(totals.period))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_pager_virtual_work")
#endif
public func mh_pager_virtual_work(
  _ handle: OpaquePointer!, _ nanoseconds: UInt64, _ bytesAway: UInt64
) -> UInt64 {
  guard let link = (pager(handle)?.allocator.device as? VirtualCUDA)?.link else { return 0 }
  link.work(nanoseconds: Int(clamping: nanoseconds))
  link.work(nanoseconds: Int(Double(bytesAway) / link.rates.fetch))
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

private func pager(_ handle: OpaquePointer?) -> Pager? {
  handle.map { Unmanaged<Pager>.fromOpaque(UnsafeRawPointer($0)).takeUnretainedValue() }
}

private func translating(
  _ pointer: UnsafeMutablePointer<mh_use>?, _ count: Int, _ body: (inout [Pager.Use]) -> Void
) {
  let given = UnsafeMutableBufferPointer(start: pointer, count: pointer == nil ? 0 : count)
  var uses = given.map {
    var use = Pager.Use(
      address: Address(bitPattern: $0.address), size: min(Int(clamping: $0.size), unlimited),
      reached: Int(clamping: $0.reached))
    use.isWritten = Int($0.flags) & MH_USE_WRITTEN != 0
    use.isNew = Int($0.flags) & MH_USE_NEW != 0
    use.isFixed = Int($0.flags) & MH_USE_FIXED != 0
    return use
  }
  body(&uses)
  for (index, use) in uses.enumerated() { given[index].origin = use.origin?.rawValue ?? 0 }
}
