import HeapCore

/// A forked child's own copy of the spilled blocks.
///
/// The parent fills it just after the fork, while the child waits. A copy made before would lack
/// what other threads write until the fork, which the rest of the child's memory does reflect.
struct SpillCopy {
  private let system: System
  private let runs: [Extent]
  /// By the base of each heap.
  private var files: [Address: Int32] = [:]
  private let doneSignal: (reading: Int32, writing: Int32)

  /// Takes the disk blocks now, so that nothing is left to fail but the disk itself.
  init(of runs: [Extent], in folder: SpillFolder, system: System) throws(DeviceError) {
    (self.system, self.runs, doneSignal) = (system, runs, try system.makePipe())
    do {
      for run in runs { try reserve(run, in: folder) }
    } catch {
      close()
      throw error
    }
  }

  func fillInParent() {
    defer { close() }
    do {
      for run in runs {
        guard let file = files[run.heap.base] else { continue }
        try system.write(from: run.start, run.length, to: file, offset: run.offset)
      }
      system.sendByte(to: doneSignal.writing)
    } catch {
      warn("a forked child could not be given its own copy of the spilled tensors: \(error)")
    }
  }

  /// The files, for the caller to close. There are none if the parent failed or was killed.
  func awaitInChild() -> [Address: Int32] {
    system.closeFile(doneSignal.writing)
    defer { system.closeFile(doneSignal.reading) }
    if system.awaitByte(from: doneSignal.reading) { return files }
    files.values.forEach(system.closeFile)
    return [:]
  }

  private mutating func reserve(_ run: Extent, in folder: SpillFolder) throws(DeviceError) {
    let file = if let made = files[run.heap.base] { made } else { try folder.openFile() }
    if files.updateValue(file, forKey: run.heap.base) == nil {
      try system.resize(file: file, to: run.heap.size)
    }
    try system.reserveDisk(file: file, offset: run.offset, length: run.length)
  }

  private func close() {
    for file in [doneSignal.reading, doneSignal.writing] + files.values { system.closeFile(file) }
  }
}
