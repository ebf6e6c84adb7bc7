/// A request that the cache could not serve, and the terms on which it may have more.
struct Growth {
  var request: Request
  var arena: Ref<Arena>
  /// The most bytes of its backing that may be held.
  var ceiling: Int
  /// Meanwhile nothing may be unmapped, and nothing asked about queued work.
  var isCapturing: Bool
  /// Live blocks are moving, so no loop will ask for the same addresses twice.
  var isPaging = false
  /// The free block at whose start it must lie, if there is no choice.
  var place: Ref<Block>?

  var backing: Backing { request.kind.backing }
  /// The arena's own. The setting may have changed while the request waited.
  var policy: Policy { request.kind.policy == .mps ? .mps : .adaptive }
}
