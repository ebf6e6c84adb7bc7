// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import Paging

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_connect")
#endif
public func mh_recomputer_connect(
  _ allocator: OpaquePointer!, _ given: UnsafePointer<mh_recomputer_client>!
) -> OpaquePointer! {
  let attached =
    pager(of: allocator) ?? borrow(allocator) { Pager.attach(to: $0, recomputes: true) } ?? nil
  guard let recomputer = attached?.recomputer else { return nil }
  recomputer.connect(given.map { client($0.pointee) })
  return OpaquePointer(Unmanaged.passUnretained(recomputer).toOpaque())
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_add_value")
#endif
public func mh_recomputer_add_value(_ handle: OpaquePointer!, _ size: UInt64) -> mh_value {
  recomputer(handle).addValue(size: min(Int(clamping: size), unlimited))
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_begin_use")
#endif
public func mh_recomputer_begin_use(_ handle: OpaquePointer!, _ value: mh_value) {
  recomputer(handle).beginUse(of: value)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_end_use")
#endif
public func mh_recomputer_end_use(_ handle: OpaquePointer!, _ value: mh_value) {
  recomputer(handle).endUse(of: value)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_end_value")
#endif
public func mh_recomputer_end_value(_ handle: OpaquePointer!, _ value: mh_value) {
  recomputer(handle).end(value)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_keep")
#endif
public func mh_recomputer_keep(_ handle: OpaquePointer!, _ value: mh_value) {
  recomputer(handle).keep(value)
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_add_recipe")
#endif
public func mh_recomputer_add_recipe(
  _ handle: OpaquePointer!, _ inputs: UnsafePointer<mh_value>!, _ inputCount: Int,
  _ outputs: UnsafePointer<mh_value>!, _ outputCount: Int, _ work: mh_work
) -> mh_recipe {
  recomputer(handle).addRecipe(
    inputs: Array(UnsafeBufferPointer(start: inputs, count: inputCount)),
    outputs: Array(UnsafeBufferPointer(start: outputs, count: outputCount)),
    work: Work(
      bytes: Int(clamping: work.bytes), multiplyAdds: Int(clamping: work.multiply_adds),
      nanoseconds: Int(clamping: work.nanoseconds))) ?? -1
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_finish_operators")
#endif
public func mh_recomputer_finish_operators(
  _ handle: OpaquePointer!, _ count: UInt32, _ mayDrop: Int32
) -> Int32 {
  recomputer(handle).finishOperators(count: Int(count), mayDrop: mayDrop != 0) ? 1 : 0
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_next_step")
#endif
public func mh_recomputer_next_step(_ handle: OpaquePointer!, _ value: mh_value, _ secures: Int32)
  -> mh_recipe
{
  switch recomputer(handle).nextStep(toRestore: value, secures: secures != 0) {
  case .replay(let recipe): recipe
  case .done: mh_recipe(MH_STEP_DONE)
  case .impossible: mh_recipe(MH_STEP_IMPOSSIBLE)
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_consume")
#endif
public func mh_recomputer_consume(_ handle: OpaquePointer!, _ value: mh_value) -> Int32 {
  recomputer(handle).consume(value) ? 1 : 0
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_wanted_output")
#endif
public func mh_recomputer_wanted_output(_ handle: OpaquePointer!, _ place: Int) -> mh_value {
  recomputer(handle).wantedOutput(at: place) ?? -1
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_finish_step")
#endif
public func mh_recomputer_finish_step(_ handle: OpaquePointer!) {
  recomputer(handle).finishStep()
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_finish_steps")
#endif
public func mh_recomputer_finish_steps(_ handle: OpaquePointer!) {
  recomputer(handle).finishSteps()
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_recomputer_get_stats")
#endif
public func mh_recomputer_get_stats(
  _ allocator: OpaquePointer!, _ stats: UnsafeMutablePointer<mh_recomputer_stats>!
) {
  let totals = pager(of: allocator)?.recomputeTotals ?? RecomputeTotals()
  stats?.pointee = mh_recomputer_stats(
    replays: UInt64(totals.replays), bytes: UInt64(totals.bytes),
    nanoseconds: UInt64(totals.nanoseconds),
    elapsed_nanoseconds: UInt64(totals.elapsedNanoseconds), steps: UInt64(totals.steps),
    peak_dropped_bytes: UInt64(totals.peakDroppedBytes),
    recipes: UInt64(totals.recipes), dropped_bytes: UInt64(totals.droppedBytes))
}

private func recomputer(_ handle: OpaquePointer) -> Recomputer {
  Unmanaged.fromOpaque(UnsafeRawPointer(handle)).takeUnretainedValue()
}

private func client(_ calls: mh_recomputer_client) -> RecomputeClient {
  var client = RecomputeClient()
  client.start = { calls.start(calls.context) }
  client.takeTurn = calls.take_turn.map { turnTaker($0, calls.context) }
  client.hold = { calls.hold(calls.context, $0) != 0 }
  client.release = { calls.release(calls.context, $0) }
  client.drop = { calls.drop(calls.context, $0) }
  client.forgetValue = { calls.forget_value(calls.context, $0) }
  client.forgetRecipe = { calls.forget_recipe(calls.context, $0) }
  return client
}
