// swift-format-ignore-file: AlwaysUseLowerCamelCase

import CMetalheap
import HeapCore
import Paging

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_start_recording_with")
#endif
public func mh_start_recording_with(
  _ allocator: OpaquePointer!, _ recording: UnsafePointer<mh_recording>!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    let wanted = try readSized(recording, into: mh_recording())
    var options = RecordingOptions()
    if wanted.kinds != 0 { options.kinds = wanted.kinds }
    if wanted.backlog != 0 { options.backlog = Int(clamping: wanted.backlog) }
    if let drain = wanted.drain { options.drain = { drain(wanted.context) } }
    try heap.startRecording(options)
    pager(of: allocator)?.noteRecording()
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_stop_recording")
#endif
public func mh_stop_recording(_ allocator: OpaquePointer!) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { $0.stopRecording() }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_read_events")
#endif
public func mh_read_events(
  _ allocator: OpaquePointer!, _ events: UnsafeMutablePointer<mh_event>!, _ capacity: Int,
  _ count: UnsafeMutablePointer<Int>!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let events, let count else { throw null("events or count") }
    count.pointee = 0
    count.pointee = try heap.readEvents(upTo: capacity < 0 ? .max : capacity) { index, event in
      events[index] = mh_event(event)
    }
  }
}

#if compiler(>=6.3)
  @c @implementation
#else
  @_cdecl("mh_walk_recent_events")
#endif
public func mh_walk_recent_events(
  _ allocator: OpaquePointer!,
  _ visit: (@convention(c) (UnsafeMutableRawPointer?, UnsafePointer<mh_event>?) -> Void)!,
  _ context: UnsafeMutableRawPointer!
) -> mh_status {
  call(allocator, whenOrphaned: .proceed) { heap throws(AllocatorError) in
    guard let visit else { throw null("visit") }
    for event in heap.recentEvents() {
      withUnsafePointer(to: mh_event(event)) { visit(context, $0) }
    }
  }
}

extension mh_event {
  fileprivate init(_ event: Event) {
    self.init(
      nanoseconds: UInt64(event.nanoseconds), address: UInt64(event.address),
      bytes: UInt64(event.bytes), stream: event.stream, kind: event.kind.rawValue,
      owner: event.owner)
  }
}
