import Testing

@testable import HeapCore

struct IntMapTests {
  @Test(arguments: [1, 1 << 21]) func agreesWithADictionary(stride: Int) {
    var random = Seeded(state: 1)
    var (map, expected) = (IntMap<Int, Int>(), [Int: Int]())
    for turn in 0..<20_000 {
      let key = Int.random(in: -200..<200, using: &random) * stride
      switch Int.random(in: 0..<5, using: &random) {
      case 0: #expect(map.removeValue(forKey: key) == expected.removeValue(forKey: key))
      case 1: (map[key], expected[key]) = (nil, nil)
      case 2: #expect(map[key] == expected[key])
      default: (map[key], expected[key]) = (turn, turn)
      }
    }
    #expect(map.count == expected.count)
    #expect(Dictionary(uniqueKeysWithValues: map.map { ($0.key, $0.value) }) == expected)
  }
}
