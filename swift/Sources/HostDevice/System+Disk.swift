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

  /// False where the file system has no holes, and the blocks stay.
  @discardableResult
  func punchHole(file: Int32, offset: Int, length: Int) throws(DeviceError) -> Bool {
    try attempt(.punch, excusing: [EOPNOTSUPP, ENOTSUP, ENOSYS]) {
      sys_punch_hole(file, Int64(offset), Int64(length))
    } == 0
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
}
