import CSystem
import HeapCore

/// The disk blocks of a spill file.
extension System {
  /// Takes disk blocks now, so that writing through a mapping cannot end in SIGBUS.
  func reserveDisk(file: Int32, offset: Int, length: Int) throws(DeviceError) {
    #if os(Linux)
      let result = try attempt(.fallocate, excusing: [EOPNOTSUPP, ENOSYS]) {
        sys_reserve_disk(file, Int64(offset), Int64(length))
      }
      if result == 0 { return }
    #endif
    // NFS before 4.2 has no such call, and macOS's only works at the end of a file.
    let piece = 1.mebibytes
    let zeros = try reserve(piece)
    defer { unmap(zeros, piece) }
    try protect(zeros, piece, .read)
    for done in stride(from: 0, to: length, by: piece) {
      try write(from: zeros, min(piece, length - done), to: file, offset: offset + done)
    }
    #if os(Linux)
      // A server says that it is full only when the bytes reach it.
      try attempt(.fsync) { fdatasync(file) }
    #endif
  }

  /// The same through a shared mapping. It faults the pages in for writing, where that is an error.
  func reserveDisk(behind address: Address, _ length: Int) throws(DeviceError) {
    #if os(Linux)
      let populateForWriting: Int32 = 23  // Linux 5.14
      if advise(populateForWriting, address, length) { return }
    #endif
    throw DeviceError("the disk is full, or the program has closed the spill file")
  }

  /// False where the file system has no holes, and the blocks stay.
  @discardableResult
  func punchHole(file: Int32, offset: Int, length: Int) throws(DeviceError) -> Bool {
    try attempt(.punch, excusing: [EOPNOTSUPP, ENOTSUP, ENOSYS]) {
      sys_punch_hole(file, Int64(offset), Int64(length))
    } == 0
  }

  /// The same through a shared mapping.
  func punchHole(behind address: Address, _ length: Int) throws(DeviceError) -> Bool {
    #if os(Linux)
      try attempt(.punch, excusing: [EOPNOTSUPP]) {
        madvise(.init(bitPattern: address), length, MADV_REMOVE)
      } == 0
    #else
      false
    #endif
  }

  /// `length` is under 2 GiB.
  func write(from source: Address, _ length: Int, to file: Int32, offset: Int) throws(DeviceError) {
    var done = 0
    while done < length {
      let rest = UnsafeRawPointer(bitPattern: source + Address(done))
      done += Int(
        try attempt(.write) { Int32(pwrite(file, rest, length - done, off_t(offset + done))) })
    }
  }

  /// The bytes that a user may still write to the file's disk.
  func diskRoom(under file: Int32) throws(DeviceError) -> Int {
    var room = Int64(0)
    try attempt(.statfs) { sys_disk_room_under_file(file, &room) }
    return Int(room)
  }

  /// False if it could not be done.
  func clearChangeTime(of file: Int32) -> Bool {
    #if os(Linux)
      (try? attempt(.futimens) { sys_clear_change_time(file) }) != nil
    #else
      false
    #endif
  }

  /// Tries on an empty file whether a write through a mapping changes its date at once, even where
  /// the page is dirty already and has been read there.
  func datesWrites(to file: Int32) -> Bool {
    let size = Self.smallPageSize
    defer { try? resize(file: file, to: 0) }
    guard (try? resize(file: file, to: size)) != nil,
      (try? reserveDisk(file: file, offset: 0, length: size)) != nil
    else { return false }
    return (0..<2).allSatisfy { _ in
      guard let start = try? map(file: file, size, .readWrite) else { return false }
      defer { unmap(start, size) }
      guard let word = UnsafeMutablePointer<UInt>(bitPattern: start), clearChangeTime(of: file),
        case let old = sys_load(word), sys_is_unchanged(file)
      else { return false }
      sys_store(word, old + 1)
      return !sys_is_unchanged(file)
    }
  }
}
