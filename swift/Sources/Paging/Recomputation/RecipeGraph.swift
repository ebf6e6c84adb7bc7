/// Values, and the recipes that make them from one another.
///
/// A recipe is pending while one of its results is missing and may be wanted. Each input of a
/// pending recipe is then resident and held, or else has a pending recipe itself.
struct RecipeGraph {
  struct Value {
    enum State {
      case resident
      /// Its storage is alive, and has no memory.
      case dropped
      /// Its storage has gone, or has other contents.
      case gone
      case forgotten
    }

    var size: Int
    var state = State.resident
    var recipe: RecipeID?
    var consumers: [RecipeID] = []
    /// How many pending recipes take it.
    var needs = 0
    /// How many running operators and replays do.
    var uses = 0
    var isHeld = false
    /// It is about to be written, so nothing more may come to depend on it.
    var isEnding = false
    /// When gone: the longest chain of gone values that ends in it.
    var depth = 0

    var isWanted: Bool { state == .dropped || state == .gone && needs > 0 }
  }

  struct Recipe {
    var inputs: [ValueID]
    /// Nil once forgotten.
    var outputs: [ValueID?]
    var nanoseconds: Int
    var isPending = false
  }

  var client = RecomputeClient()
  private(set) var values = Slots<Value>()
  private(set) var recipes = Slots<Recipe>()
  private(set) var droppedBytes = 0
  /// Resident values that have become cheaper to drop, or can be again, since they were last taken.
  var changed: [ValueID] = []
  /// Empty between calls. They are kept only for their memory.
  private var (unsettled, unpruned) = ([ValueID](), [ValueID]())

  // MARK: Recording

  mutating func addValue(size: Int) -> ValueID { values.add(Value(size: size)) }

  /// The inputs are distinct, and so are the outputs, which are new.
  mutating func addRecipe(inputs: [ValueID], outputs: [ValueID], nanoseconds: Int) -> RecipeID {
    let recipe = recipes.add(Recipe(inputs: inputs, outputs: outputs, nanoseconds: nanoseconds))
    for input in inputs { values[input].consumers.append(recipe) }
    for output in outputs { values[output].recipe = recipe }
    return recipe
  }

  mutating func beginUse(of value: ValueID) { values[value].uses += 1 }

  mutating func endUse(of value: ValueID) {
    values[value].uses -= 1
    prune(value)
  }

  mutating func markEnding(_ value: ValueID) { values[value].isEnding = true }

  /// Its storage has gone, or is being written.
  mutating func end(_ value: ValueID) {
    if values[value].state == .dropped { droppedBytes -= values[value].size }
    let inputs = values[value].recipe.map { recipes[$0].inputs } ?? []
    let depth = inputs.reduce(0) { max($0, values[$1].state == .gone ? values[$1].depth : 0) } + 1
    (values[value].state, values[value].isEnding, values[value].depth) = (.gone, false, depth)
    settle(value)
    // A loop that never ends must not leave a chain that never does.
    if depth > Tuning.longestReplay && values[value].needs == 0 { forgetRecipe(of: value) }
    prune(value)
  }

  /// It stays as it is, and is never dropped. It is resident.
  mutating func keep(_ value: ValueID) {
    forgetRecipe(of: value)
    prune(value)
  }

  // MARK: Dropping and replaying

  /// `frontier` is the resident values from which it would be made again. False if any has gone.
  mutating func drop(_ value: ValueID, from frontier: [ValueID]) -> Bool {
    let all = frontier + [value]
    let lost = all.first {
      values[$0].isHeld = values[$0].isHeld || client.hold($0)
      return !values[$0].isHeld
    }
    if lost == nil {
      client.drop(value)
      values[value].state = .dropped
      droppedBytes += values[value].size
    }
    for each in all.reversed() { settle(each) }
    if let lost { end(lost) }
    return lost == nil
  }

  /// The client has given each wanted result its memory, and holds it. Returns their bytes.
  mutating func noteReplay(of recipe: RecipeID) -> Int {
    let made = recipes[recipe].outputs.compactMap { $0 }.filter { values[$0].isWanted }
    for value in made {
      if values[value].state == .dropped { droppedBytes -= values[value].size }
      (values[value].state, values[value].isHeld) = (.resident, true)
    }
    changed += made
    for value in made { settle(value) }
    return made.reduce(0) { $0 + values[$1].size }
  }

  /// Restores what the type's comment says, after a change to one value.
  private mutating func settle(_ first: ValueID) {
    unsettled.append(first)
    while let value = unsettled.popLast() {
      if values[value].isHeld && (values[value].needs == 0 || values[value].state != .resident) {
        values[value].isHeld = false
        client.release(value)
      }
      guard let recipe = values[value].recipe else { continue }
      let isPending = recipes[recipe].outputs.contains { $0.map { values[$0].isWanted } ?? false }
      guard isPending != recipes[recipe].isPending else { continue }
      recipes[recipe].isPending = isPending
      for input in recipes[recipe].inputs { values[input].needs += isPending ? 1 : -1 }
      unsettled += recipes[recipe].inputs
      if isPending { noteCheaper(after: recipe) }
    }
  }

  /// Its other results now cost nothing more, and what is made from them costs less.
  private mutating func noteCheaper(after recipe: RecipeID) {
    for case let output? in recipes[recipe].outputs {
      if values[output].state == .resident { changed.append(output) }
      guard values[output].state == .gone else { continue }
      for consumer in values[output].consumers {
        changed += recipes[consumer].outputs.compactMap { $0 }
      }
    }
  }

  // MARK: Forgetting

  private mutating func forgetRecipe(of value: ValueID) {
    detachRecipe(of: value)
    if let input = unpruned.popLast() { prune(input) }
  }

  /// If that was its last result, the recipe's inputs are to be pruned.
  private mutating func detachRecipe(of value: ValueID) {
    guard let recipe = values[value].recipe.take() else { return }
    if let place = recipes[recipe].outputs.firstIndex(of: value) {
      recipes[recipe].outputs[place] = nil
    }
    guard recipes[recipe].outputs.allSatisfy({ $0 == nil }) else { return }
    for input in recipes[recipe].inputs {
      unpruned.append(input)
      // The newest go first, in a backward pass.
      let place = values[input].consumers.lastIndex(of: recipe) ?? 0
      values[input].consumers.remove(at: place)
    }
    recipes.remove(recipe)
    client.forgetRecipe(recipe)
  }

  /// Forgets what can no longer be made, and what nothing could be made from.
  private mutating func prune(_ first: ValueID) {
    unpruned.append(first)
    while let value = unpruned.popLast() {
      let state = values[value].state
      guard state == .gone || state == .resident && values[value].recipe == nil else { continue }
      if state == .gone && values[value].recipe == nil {
        for consumer in values[value].consumers.reversed() where !recipes[consumer].isPending {
          for case let output? in recipes[consumer].outputs {
            detachRecipe(of: output)
            unpruned.append(output)
          }
        }
      }
      guard values[value].consumers.isEmpty, values[value].uses == 0 else { continue }
      detachRecipe(of: value)
      values[value].state = .forgotten
      values.remove(value)
      client.forgetValue(value)
    }
  }
}
