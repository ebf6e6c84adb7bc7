import CSystem
import HeapCore

/// Every system call of the host device, so that tests can make each one fail.
struct System {
  enum Call: String, CaseIterable {
    case mmap, mprotect, mremap, madvise, mincore, open, read, mkdir, statfs, ftruncate
    case fallocate, punch, write, fsync, ioctl, fstat, dup, flock, futimens
  }

  enum Access {
    case none, read, readWrite

    fileprivate var bits: Int32 {
      switch self {
      case .none: PROT_NONE
      case .read: PROT_READ
      case .readWrite: PROT_READ | PROT_WRITE
      }
    }
  }

  struct FileIdentity: Equatable {
    var device: UInt64
    var inode: UInt64
  }

  /// Gives the `errno` with which a call should fail, or nil to let it through.
  var fault: (Call) -> Int32? = { _ in nil }

  // MARK: Memory

  private static var anonymous: Int32 { MAP_PRIVATE | MAP_ANON | MAP_NORESERVE }

  /// Addresses with no memory behind them. With `address`, it replaces what is mapped there.
  @discardableResult
  func reserve(_ length: Int, at address: Address? = nil) throws(DeviceError) -> Address {
    try map(length, at: address, .none, flags: Self.anonymous, file: -1)
  }

  /// A shared mapping of the file's start.
  @discardableResult
  func map(file: Int32, _ length: Int, at address: Address? = nil, _ access: Access)
    throws(DeviceError) -> Address
  {
    try map(length, at: address, access, flags: MAP_SHARED, file: file)
  }

  /// Zeros, which forked children go on sharing.
  func mapSharedWords(_ count: Int) throws(DeviceError) -> UnsafeMutablePointer<UInt> {
    let start = try map(count * 8, at: nil, .readWrite, flags: MAP_SHARED | MAP_ANON, file: -1)
    guard let words = UnsafeMutablePointer<UInt>(bitPattern: start) else {
      throw DeviceError("mmap gave a null address")
    }
    return words
  }

  func unmap(_ address: Address, _ length: Int) {
    if length > 0 { munmap(pointer(address), length) }
  }

  func protect(_ address: Address, _ length: Int, _ access: Access) throws(DeviceError) {
    try attempt(.mprotect) { mprotect(pointer(address), length, access.bits) }
  }

  func preferHugePages(_ address: Address, _ length: Int) {
    #if os(Linux)
      _ = advise(MADV_HUGEPAGE, address, length)
    #endif
  }

  /// Frees the pages but leaves them writable.
  func discard(_ address: Address, _ length: Int) throws(DeviceError) {
    #if os(Linux)
      try attempt(.madvise) { madvise(pointer(address), length, MADV_DONTNEED) }
    #else
      try attempt(.madvise) { madvise(pointer(address), length, MADV_FREE) }
    #endif
  }

  #if os(Linux)
    /// False if it was refused.
    func advise(_ advice: Int32, _ address: Address, _ length: Int) -> Bool {
      (try? attempt(.madvise) { madvise(pointer(address), length, advice) }) != nil
    }

    /// Maps new memory in place of the old. Unlike `discard`, this also frees the tables of small
    /// pages, which would keep huge ones from coming back.
    func replace(_ address: Address, _ length: Int) throws(DeviceError) {
      _ = try map(length, at: address, .readWrite, flags: Self.anonymous, file: -1)
    }

    func move(_ source: Address, to target: Address, _ length: Int) throws(DeviceError) {
      try attempt(.mremap) { sys_move_pages(source, target, length) }
    }
  #endif

  // MARK: Files

  /// The start of a small file, such as those under /proc. Nil when it cannot be read.
  func text(of path: String) -> String? {
    var bytes: [UInt8] = []
    guard scan(path, with: { bytes += $0 }) else { return nil }
    return String(decoding: bytes, as: UTF8.self)
  }

  func scan(_ path: String, with visit: (ArraySlice<UInt8>) -> Void) -> Bool {
    var chunk = [UInt8](repeating: 0, count: 8192)
    var (file, filled, isWhole) = (Int32(-1), 0, false)
    repeat {
      path.withCString { path in
        chunk.withUnsafeMutableBytes { buffer in
          BackgroundReader.run {
            if file < 0, fault(.open) == nil { file = sys_open_for_reading(path) }
            (filled, isWhole) = fill(buffer, from: file)
            if file >= 0, filled < buffer.count { close(file) }
          }
        }
      }
      visit(chunk.prefix(filled))
    } while filled == chunk.count
    return isWhole
  }

  /// It allocates nothing, or `malloc` would give the reading thread 64 MiB of addresses.
  private func fill(_ buffer: UnsafeMutableRawBufferPointer, from file: Int32)
    -> (count: Int, isAtEnd: Bool)
  {
    var filled = 0
    while file >= 0, filled < buffer.count, fault(.read) == nil {
      let count = read(file, buffer.baseAddress?.advanced(by: filled), buffer.count - filled)
      if count == 0 { return (filled, true) }
      if count > 0 { filled += count } else if sys_errno() != EINTR { break }
    }
    return (filled, false)
  }

  /// Makes the folder and any missing parents, for this user alone.
  func makeFolders(_ path: String) throws(DeviceError) {
    for end in path.indices.dropFirst().filter({ path[$0] == "/" }) + [path.endIndex] {
      let folder = String(path[..<end])
      try attempt(.mkdir) { mkdir(folder, 0o700) == 0 || sys_errno() == EEXIST ? 0 : -1 }
    }
  }

  func disk(under folder: String) throws(DeviceError) -> (room: Int, isInRAM: Bool) {
    var (room, isInRAM) = (Int64(0), false)
    try attempt(.statfs) { sys_disk_room(folder, &room, &isInRAM) }
    return (Int(room), isInRAM)
  }

  /// A file with no name, which only this user could have opened.
  func openNamelessFile(in folder: String) throws(DeviceError) -> Int32 {
    #if os(Linux)
      if let file = try? attempt(.open, { sys_open_nameless(folder) }) { return file }
    #endif
    var path = Array("\(folder)/metalheap-XXXXXX".utf8CString)
    let file = try attempt(.open) { mkstemp(&path) }
    unlink(path)
    return file
  }

  func openFileInRAM() throws(DeviceError) -> Int32 {
    #if os(Linux)
      try attempt(.open) { sys_open_in_ram() }
    #else
      throw DeviceError("macOS has no such files")
    #endif
  }

  func resize(file: Int32, to length: Int) throws(DeviceError) {
    // Past this limit the kernel sends a fatal signal in place of an error.
    guard sys_file_size_limit() < 0 || length <= sys_file_size_limit() else {
      throw DeviceError("the file would pass RLIMIT_FSIZE")
    }
    try attempt(.ftruncate) { ftruncate(file, off_t(length)) }
  }

  func identity(of file: Int32) throws(DeviceError) -> FileIdentity {
    var (device, inode) = (UInt64(0), UInt64(0))
    try attempt(.fstat) { sys_identify(file, &device, &inode) }
    return FileIdentity(device: device, inode: inode)
  }

  /// The copy is closed by `exec`, and is never one of the standard streams.
  func duplicate(_ file: Int32, preferablyFrom lowest: Int) throws(DeviceError) -> Int32 {
    if let copy = try? attempt(.dup, { sys_duplicate(file, Int32(lowest)) }) { return copy }
    return try attempt(.dup) { sys_duplicate(file, STDERR_FILENO + 1) }
  }

  func closeFile(_ file: Int32) { close(file) }

  private func map(_ length: Int, at address: Address?, _ access: Access, flags: Int32, file: Int32)
    throws(DeviceError) -> Address
  {
    var mapped: Address = 0
    try attempt(.mmap) {
      let placed = address == nil ? flags : flags | MAP_FIXED
      mapped = Address(
        bitPattern: mmap(pointer(address ?? 0), length, access.bits, placed, file, 0))
      return mapped == .max ? -1 : 0
    }
    return mapped
  }

  private func pointer(_ address: Address) -> UnsafeMutableRawPointer? {
    UnsafeMutableRawPointer(bitPattern: address)
  }

  /// Returns -1 for an error that is excused.
  @discardableResult
  func attempt(_ call: Call, excusing excused: [Int32] = [], _ body: () -> Int32)
    throws(DeviceError) -> Int32
  {
    while true {
      let injected = fault(call)
      let result = injected == nil ? body() : -1
      if result >= 0 { return result }
      let code = injected ?? sys_errno()
      if excused.contains(code) { return -1 }
      if code != EINTR { throw DeviceError("\(call.rawValue): \(Self.describe(code))") }
    }
  }

  static func describe(_ code: Int32) -> String { String(cString: strerror(code)) }
}
