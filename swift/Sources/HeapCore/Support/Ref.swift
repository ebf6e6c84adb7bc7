import CSystem

/// A reference to a record in flat storage. Unlike a class, it costs no reference counting.
///
/// Its fields should compile to plain loads. Where one did not, `nm -u` on `libHeapCore.a` shows
/// `swift_getKeyPath`.
@dynamicMemberLookup
struct Ref<Record>: Equatable {
  let pointer: UnsafeMutablePointer<Record>

  subscript<Field>(dynamicMember path: WritableKeyPath<Record, Field>) -> Field {
    @_transparent get { pointer.pointee[keyPath: path] }
    @_transparent nonmutating _modify { yield &pointer.pointee[keyPath: path] }
  }
}

extension Ref {
  /// Nil when the process is out of memory, where Swift's own allocation would trap.
  init?(making record: Record) {
    guard let pointer = zeroed(Record.self, count: 1) else { return nil }
    pointer.initialize(to: record)
    self.pointer = pointer
  }

  func destroy() { free(pointer) }
}

/// Zero-filled storage to give to `free`, or nil when the process is out of memory.
func zeroed<Element>(_: Element.Type, count: Int) -> UnsafeMutablePointer<Element>? {
  calloc(count, MemoryLayout<Element>.stride)?.bindMemory(to: Element.self, capacity: count)
}
