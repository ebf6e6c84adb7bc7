import Foundation
import Testing

@testable import HeapCore
@testable import HostDevice

@Suite struct ChildrenTests {
  /// Until the parent lets go of the token, it stands for the child.
  @Test(arguments: [nil, System.Call.shm, .pipe])
  func aForkEndsWithItsToken(refused: System.Call?) {
    #if !os(Linux)
      if refused == .pipe { return }
    #endif
    var children = Children(system: System { $0 == refused ? EMFILE : nil })
    children.willFork(generation: 1)
    let before = children.hasEnded(fork: 1)
    children.didForkInParent()
    let after = children.hasEnded(fork: 1)
    #expect((before, after) == (false, true))
  }

  @Test func runsAreFewAndCoverEveryBlock() {
    let heap = DeviceHeap(base: 1 << 40, size: 1 << 40, backing: .spill)
    let blocks = (0..<5000).map { Extent(heap: heap, offset: $0 * $0 * 1000, length: 100) }
    let runs = SpillFiles.runs(covering: blocks)
    var rest = runs[...]
    for block in blocks {
      rest = rest.drop { !$0.holds(block.start) }
      #expect(rest.first?.holds(block.start + 99) == true)
    }
    #expect((2...1024).contains(runs.count))
  }
}
