/// What one stream holds in one pool.
struct Lane: Linked {
  var previous: Ref<Lane>?
  var next: Ref<Lane>?
  var stream: Stream
  var pool: Pool
  var progress = StreamProgress()
  /// The arenas that take new requests, by `Arena.Kind.index`.
  var open: UnsafeMutablePointer<Ref<Arena>?>
  /// Sealed ones included.
  var arenaCount = 0
  /// Of all its heaps, and of all its blocks but unused ones.
  var held = 0
  var used = 0
}
