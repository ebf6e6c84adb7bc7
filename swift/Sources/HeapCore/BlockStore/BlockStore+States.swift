/// What a claimed block can become before it is released. Only the store changes a block's state.
extension BlockStore {
  mutating func makeSlab(_ block: Ref<Block>) { block.state = .slab }
  mutating func makeShadow(_ block: Ref<Block>) { block.state = .shadow }
  mutating func markDeferred(_ block: Ref<Block>) { block.state = .deferred }
  mutating func markWaiting(_ block: Ref<Block>) { block.state = .waiting }

  mutating func exchange(_ live: Ref<Block>, withShadow shadow: Ref<Block>) {
    (live.state, shadow.state) = (.shadow, .live)
  }
}
