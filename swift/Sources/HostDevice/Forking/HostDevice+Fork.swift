import CSystem
import HeapCore

/// A forked child gets a snapshot of everything that lies in a spill file.
extension HostDevice {
  public func reserveSnapshot(of used: [Extent]) throws(DeviceError) {
    let files = try mappedFiles(used, isShared: true)
    guard !files.isEmpty else { return }
    let mayBeShared = method(for: files) == .privateMapping && !system.hasPinnedPages
    for mapped in files { _ = try mapped.readySnapshot(mayBeShared: mayBeShared, in: places) }
  }

  public func willFork(used: [Extent]) {
    do {
      fork = .success(try freeze(used))
    } catch {
      fork = .failure(error)
    }
  }

  public func didForkInParent() {
    if case .success(var frozen?) = fork.take() { frozen.thawInParent() }
    #if os(Linux)
      relatives.didForkInParent()
    #endif
  }

  public func didForkInChild() {
    do throws(DeviceError) {
      var frozen = try fork.take()?.get()
      spill.leaveParent(keeping: frozen?.files ?? [])
      #if os(Linux)
        adoptions.leaveParent(keeping: frozen?.files ?? [])
        relatives.didForkInChild()
      #endif
      try frozen?.thawInChild()
    } catch {
      stopProcess(because: error.cause)
    }
    forgetCapacity()
  }

  public func releaseUnusedFiles(thorough: Bool) -> Bool {
    var hasReleased = false
    for file in spillFiles where file.dropUnwantedSnapshot(withGrace: !thorough) {
      hasReleased = true
    }
    if spill.punchPostponedHoles(thorough: thorough) { hasReleased = true }
    #if os(Linux)
      relatives.forgetEndedChildren()
      if adoptions.releaseAbandoned(thorough: thorough) { hasReleased = true }
    #endif
    return hasReleased
  }

  var spillFiles: [SpillFile] {
    #if os(Linux)
      spill.files.values.map { $0.spillFile } + adoptions.spillFiles
    #else
      spill.files.values.map { $0.spillFile }
    #endif
  }

  func mappedFiles(_ used: [Extent], isShared: Bool) throws(DeviceError) -> [MappedFile] {
    let heaps = spill.mapped(used).filter { $0.spillFile.isShared == isShared }
    #if os(Linux)
      return try heaps + adoptions.mapped(isShared: isShared)
    #else
      return heaps
    #endif
  }

  private var places: SnapshotPlaces {
    SnapshotPlaces(folder: spill.folder, system: system, pageSize: pageSize, memory: memory)
  }

  /// Nil if nothing lies in a file.
  private func freeze(_ used: [Extent]) throws(DeviceError) -> FrozenFiles? {
    for _ in 0..<Tuning.mostSnapshotTries {
      let files = try mappedFiles(used, isShared: true)
      guard !files.isEmpty else { return nil }
      let frozen = try FrozenFiles(
        files, method: method(for: files), mayShare: !system.hasPinnedPages, in: places)
      if let frozen { return frozen }
    }
    throw DeviceError(
      "the paged tensors could not be copied for a forked child, as they kept moving")
  }

  private func method(for files: [MappedFile]) -> FrozenFiles.Method {
    let bytes = files.flatMap { $0.spans }.reduce(0) { $0 + $1.bytes.count }
    let fits = [limits.dataRoom, limits.addressRoom].allSatisfy { room in
      // Half of the reserve is still left for what the parent and the child go on to ask for.
      room.map { bytes <= $0.bytes + $0.bound.reserve / 2 } ?? true
    }
    return fits && system.hasPagemap ? .privateMapping : .writeProtection
  }
}
