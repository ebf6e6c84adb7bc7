import Foundation
import Testing

@testable import HeapCore
@testable import HostDevice

/// Commits, moves, pages, recycles, purges and goes through a fork's steps, verifying every block.
private func exercise(_ system: System, in scratch: Scratch) throws -> [String] {
  var settings = Settings()
  settings.memoryLimit = 12.mebibytes
  let device = HostDevice(system: system)
  let heap = try Allocator(device: device, settings: settings)
  _ = heap.ledger.beginExceeding()  // Only the first time is there a warning.
  var errors: [String] = []
  do { try heap.configure { $0.spillFolder = scratch.path } } catch { return [error.message] }

  var blocks: [Int: UnsafeMutableRawBufferPointer] = [:]
  func add(_ name: Int, _ size: Int) throws {
    do {
      let start = UnsafeMutableRawPointer(bitPattern: try heap.allocate(UInt(size)))
      blocks[name] = UnsafeMutableRawBufferPointer(start: start, count: size)
      for offset in stride(from: 0, to: size, by: 1 << 19) { blocks[name]?[offset] = UInt8(name) }
    } catch {
      #expect(error.kind == .outOfMemory)
      errors.append(error.message)
    }
    try heap.validate()
  }
  func remove(_ name: Int) throws {
    guard let bytes = blocks.removeValue(forKey: name) else { return }
    #expect(stride(from: 0, to: bytes.count, by: 1 << 19).allSatisfy { bytes[$0] == name })
    try heap.free(Address(bitPattern: bytes.baseAddress))
    try heap.validate()
  }

  for (name, size) in [(1, 100), (2, 2.mebibytes), (3, 2.mebibytes)] { try add(name, size) }
  try remove(2)
  for (name, size) in [(4, 6.mebibytes), (5, 4.mebibytes), (6, 4.mebibytes)] { try add(name, size) }
  try remove(5)
  try add(7, 4.mebibytes)
  _ = heap.outside()
  heap.willFork()
  heap.didForkInParent()
  for name in [3, 6] { try remove(name) }
  heap.emptyCache()
  try add(8, 8.mebibytes)
  for name in Array(blocks.keys) { try remove(name) }
  #expect(heap.stats().live == 0)
  return errors
}

@Suite(.serialized) struct FaultTests {
  @Test func eachSystemCallFailsInTurn() throws {
    let scratch = try Scratch()
    var calls: [System.Call] = []
    let counting = System { call in
      calls.append(call)
      return nil
    }
    #expect(try exercise(counting, in: scratch) == [])
    // These are for what is out of the ordinary, and have tests of their own.
    let expected = Set(System.Call.allCases).subtracting([.mkdir, .fsync])
    #if os(Linux)
      #expect(Set(calls) == expected)
    #else
      #expect(
        Set(calls)
          == expected.subtracting([.mremap, .madvise, .read, .fallocate, .ioctl, .flock, .futimens])
      )
    #endif

    // A descriptor that cannot be identified is rightly left open.
    for call in expected.subtracting([.fstat]) {
      for doomed in 0..<min(calls.count { $0 == call }, 24) {
        for isLasting in [false, true] {
          var seen = -1
          let failing = System {
            if $0 == call { seen += 1 }
            return $0 == call && (isLasting ? seen >= doomed : seen == doomed) ? ENOMEM : nil
          }
          _ = try exercise(failing, in: scratch)
        }
      }
    }
    #expect(try FileManager.default.contentsOfDirectory(atPath: scratch.path) == [])
    #if os(Linux)
      let files = try FileManager.default.contentsOfDirectory(atPath: "/proc/self/fd")
        .compactMap {
          try? FileManager.default.destinationOfSymbolicLink(atPath: "/proc/self/fd/\($0)")
        }
      #expect(!files.contains { $0.hasPrefix(scratch.path) })
      #expect(System().text(of: "/proc/self/maps")?.contains(scratch.path) == false)
    #endif
  }

  @Test func aFileSystemWithoutFallocateOrHolesPages() throws {
    let scratch = try Scratch()
    let plain = System { $0 == .fallocate || $0 == .punch ? EOPNOTSUPP : nil }
    #expect(try exercise(plain, in: scratch) == [])

    let file = try plain.openNamelessFile(in: scratch.path)
    defer { plain.closeFile(file) }
    try plain.reserveDisk(file: file, offset: 2.mebibytes, length: 2.mebibytes)
    var status = stat()
    #expect(fstat(file, &status) == 0 && Int(status.st_blocks) * 512 >= 2.mebibytes)
  }

  @Test(arguments: [[System.Call.fallocate, .write], [.write]])
  func aFullDiskIsAnErrorThatNamesTheFolder(failing: [System.Call]) throws {
    let scratch = try Scratch()
    var calls = 0
    let filling = System { call in
      guard failing.contains(call) else { return call == .fallocate ? EOPNOTSUPP : nil }
      calls += 1
      return calls > 2 ? ENOSPC : nil
    }
    let errors = try exercise(filling, in: scratch)
    #expect(!errors.isEmpty)
    #expect(errors.allSatisfy { $0.contains(scratch.path) && $0.contains("No space left") })
  }

  #if os(Linux)
    @Test(
      arguments: [
        (0xEF53, false, "5.4.0", nil), (0x2FC1_2FC1, true, "7.0.0", "ZFS"),
        (0x9123_683E, false, "7.0.0", "Btrfs"), (0x9123_683E, true, "6.17.1-arch1", nil),
        (0x9123_683E, true, "6.8.0-31-generic", "Btrfs before Linux 6.17"),
      ] as [(UInt32, Bool, String, String?)])
    func aFileSystemThatCopiesOnWriteIsRefused(
      magic: UInt32, isFlagged: Bool, release: String, name: String?
    ) {
      #expect(System.copyingFileSystem(magic, isFlagged: isFlagged) { release } == name)
    }
  #endif

  @Test func aReadOnlyFolderIsRefusedByName() throws {
    let scratch = try Scratch()
    let errors = try exercise(System { $0 == .open ? EROFS : nil }, in: scratch)
    #expect(
      errors.count == 1 && errors[0].contains(scratch.path) && errors[0].contains("Read-only"))
  }

  @Test func aDefaultFolderThatCannotBeMadeIsNamed() {
    let system = System { $0 == .statfs ? ENOENT : $0 == .mkdir ? EACCES : nil }
    let words = "/metalheap cannot be used (mkdir: Permission denied)"
    #expect { try SpillFolder(nil, system: system).room() } throws: {
      ($0 as? DeviceError)?.cause.contains(words) == true
    }
  }
}
