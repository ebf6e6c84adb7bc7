import CSystem
import HeapCore

/// Where spill files go. Every error names it.
struct SpillFolder {
  let path: String
  private let system: System

  /// The default is in the user's cache.
  init(_ chosen: String?, system: System) {
    self.system = system
    path = chosen ?? Self.userCache + "/metalheap"
  }

  /// Throws unless it exists and can hold spill files.
  func check() throws(DeviceError) {
    _ = try room(makingFolder: false)
    _ = try openFile()
  }

  /// The bytes that can still be reserved there. It is made if need be, since a cleaner of
  /// temporary files sees it as empty.
  func room(makingFolder: Bool = true) throws(DeviceError) -> Int {
    let disk = try naming { () throws(DeviceError) in
      if makingFolder, (try? system.disk(under: path)) == nil { try system.makeFolders(path) }
      return try system.disk(under: path)
    }
    guard !disk.isInRAM else {
      throw DeviceError("the spill folder \(path) is on tmpfs, which is RAM: choose one on a disk")
    }
    return Self.usable(of: disk.room)
  }

  static func usable(of freeBytes: Int) -> Int {
    freeBytes - min(Tuning.diskReserve, freeBytes / 2)
  }

  func openFile() throws(DeviceError) -> KeptFile {
    try naming { () throws(DeviceError) in
      let file = try KeptFile(system.openNamelessFile(in: path), system: system)
      #if os(Linux)
        try system.keepBlocksInPlace(of: file.requireDescriptor())
      #endif
      return file
    }
  }

  func naming<Result>(_ body: () throws(DeviceError) -> Result) throws(DeviceError) -> Result {
    do {
      return try body()
    } catch {
      throw DeviceError("the spill folder \(path) cannot be used (\(error.cause))")
    }
  }

  private static var userCache: String {
    let variable = { (name: String) in
      getenv(name).map { String(cString: $0) }.flatMap { $0.hasPrefix("/") ? $0 : nil }
    }
    #if os(Linux)
      let cache = variable("XDG_CACHE_HOME") ?? variable("HOME").map { $0 + "/.cache" }
    #else
      let cache = variable("HOME").map { $0 + "/Library/Caches" }
    #endif
    return cache ?? "/var/tmp"
  }
}
