import Glibc
import Synchronization

/// The real bytes behind a heap or a plain buffer.
final class StandInMemory: @unchecked Sendable {
  let gpu: StandInGPU
  let start: UnsafeMutableRawPointer
  let size: Int
  let options: MTLResourceOptions
  /// The ranges of the buffer objects placed here, in order. Live and busy buffers are among them.
  let placed = Mutex<[Range<Int>]>([])
  /// Its owner has gone, so on a Mac its pages would have too.
  let isDiscarded = Mutex(false)

  init?(gpu: StandInGPU, size: Int, options: MTLResourceOptions) {
    guard gpu.count(size, options: options) else { return nil }
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE
    guard let start = mmap(nil, size, PROT_READ | PROT_WRITE, flags, -1, 0), start != MAP_FAILED
    else {
      _ = gpu.count(-size, options: options)
      return nil
    }
    (self.gpu, self.start, self.size, self.options) = (gpu, start, size, options)
  }

  deinit {
    munmap(start, size)
    _ = gpu.count(-size, options: options)
  }

  func place(_ bytes: Range<Int>) -> Bool {
    placed.withLock { ranges in
      let index = ranges.firstEnding(after: bytes.lowerBound)
      guard index == ranges.count || !ranges[index].overlaps(bytes) else { return false }
      ranges.insert(bytes, at: index)
      return true
    }
  }

  func remove(at offset: Int) {
    placed.withLock { _ = $0.remove(at: $0.firstEnding(after: offset)) }
  }
}

extension [Range<Int>] {
  fileprivate func firstEnding(after offset: Int) -> Int {
    var (low, high) = (0, count)
    while low < high {
      let middle = (low + high) / 2
      if self[middle].upperBound > offset { high = middle } else { low = middle + 1 }
    }
    return low
  }
}

final class StandInHeap: MTLHeap {
  let memory: StandInMemory
  var size: Int { memory.size }
  private var purgeableState = MTLPurgeableState.nonVolatile

  init(memory: StandInMemory) { self.memory = memory }

  deinit {
    memory.gpu.expect(memory.placed.withLock(\.isEmpty), "heap released while in use")
    memory.isDiscarded.withLock { $0 = true }
    memory.gpu.countReleasedHeap(size: size, wasEmptied: purgeableState == .empty)
  }

  func setPurgeableState(_ state: MTLPurgeableState) -> MTLPurgeableState {
    requireAutoreleasePool()
    memory.gpu.expect(state != .empty || memory.placed.withLock(\.isEmpty), "heap emptied in use")
    defer { if state != .keepCurrent { purgeableState = state } }
    return purgeableState
  }

  func makeBuffer(length: Int, options: MTLResourceOptions, offset: Int) -> (any MTLBuffer)? {
    let gpu = memory.gpu
    let need = gpu.heapBufferSizeAndAlign(length: length, options: options)
    guard gpu.expect(length > 0, "empty resource"),
      gpu.expect(length <= gpu.maxBufferLength, "oversized resource of \(length) bytes"),
      gpu.expect(options == memory.options, "buffer's modes differ from its heap's"),
      gpu.expect(offset % need.align == 0, "misaligned offset \(offset)"),
      gpu.expect(offset >= 0 && offset + need.size <= size, "buffer outside its heap"),
      !gpu.takeRefusal(),
      gpu.expect(memory.place(offset..<offset + need.size), "overlap with a buffer in use")
    else { return nil }
    return autoreleased(StandInBuffer(memory: memory, bytes: offset..<offset + length, owner: self))
  }
}

final class StandInBuffer: MTLBuffer {
  let memory: StandInMemory
  private let bytes: Range<Int>
  private let isPlaced: Bool
  /// Real buffers keep their heap alive. These do not, so that releasing it early shows.
  private weak var owner: StandInHeap?

  init(memory: StandInMemory, bytes: Range<Int>, owner: StandInHeap?) {
    (self.memory, self.bytes, self.owner, isPlaced) = (memory, bytes, owner, owner != nil)
  }

  deinit {
    if isPlaced {
      memory.remove(at: bytes.lowerBound)
    } else {
      memory.isDiscarded.withLock { $0 = true }
    }
  }

  var length: Int { bytes.count }
  var heap: (any MTLHeap)? { owner }
  var resourceOptions: MTLResourceOptions { memory.options }
  var start: UnsafeMutableRawPointer {
    memory.start + (memory.gpu.conduct.flaw == .ignoresOffsets ? 0 : bytes.lowerBound)
  }

  func contents() -> UnsafeMutableRawPointer {
    memory.gpu.expect(!memory.options.isPrivate, "contents of a private buffer")
    // Swift keeps the owner of an inner pointer alive in this way.
    return autoreleased(self).start
  }
}
