import HeapCore
import Testing

@testable import HostDevice

struct MemoryNodeTests {
  /// Each node has 16 GiB, of which 1 GiB is its reserve.
  private func nodes(freeGibibytes: [Int], allowed: String, nearest: Int, in scratch: Scratch)
    throws -> MemoryNodes
  {
    try scratch.write([
      "/proc/self/status": "Mems_allowed:\tff\nMems_allowed_list:\t\(allowed)\n",
      "/sys/devices/system/node/has_memory": "0-\(freeGibibytes.count - 1)\n",
    ])
    for (id, free) in freeGibibytes.enumerated() {
      let text = "Node \(id) MemTotal: \(16 << 20) kB\nNode \(id) MemFree:  \(free << 20) kB\n"
      try scratch.write(["/sys/devices/system/node/node\(id)/meminfo": text])
    }
    return MemoryNodes(nearest: nearest, root: scratch.path)
  }

  @Test func pagesComeFromTheNearestNodeAndThenFromOthersThatAreAllowed() throws {
    let scratch = try Scratch()
    var nodes = try nodes(freeGibibytes: [4, 9, 3], allowed: "0,2", nearest: 2, in: scratch)
    defer { withExtendedLifetime(scratch) {} }
    #expect(nodes.measureRoom() == 5.gibibytes)
    #expect((0..<6).map { _ in nodes.take(1.gibibytes) } == [2, 2, 0, 0, 0, nil])
  }

  @Test func oneNodeIsNoBound() throws {
    let scratch = try Scratch()
    var nodes = try nodes(freeGibibytes: [2], allowed: "0", nearest: 0, in: scratch)
    defer { withExtendedLifetime(scratch) {} }
    #expect(nodes.measureRoom() == unlimited)
  }
}
