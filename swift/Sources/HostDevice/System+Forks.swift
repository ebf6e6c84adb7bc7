import CSystem
import HeapCore

/// System V shared memory, whose segments count the processes that have them mapped.
extension System {
  /// A segment that goes when the last process lets go of it.
  func attachDoomedSegment() throws(DeviceError) -> (id: Int32, address: Address) {
    #if os(Linux)
      let id = try attempt(.shm) { shmget(key_t(IPC_PRIVATE), 1, 0o600) }
      defer { shmctl(id, IPC_RMID, nil) }
      var address: Address = 0
      try attempt(.shm) {
        address = Address(bitPattern: shmat(id, nil, SHM_RDONLY))
        return address == .max ? -1 : 0
      }
      return (id, address)
    #else
      throw DeviceError("macOS hides a segment that is marked for removal")
    #endif
  }

  func detachSegment(_ address: Address) {
    #if os(Linux)
      shmdt(UnsafeRawPointer(bitPattern: address))
    #endif
  }

  func isSegmentGone(_ id: Int32) -> Bool {
    #if os(Linux)
      var status = shmid_ds()
      return (try? attempt(.shm, excusing: [EINVAL, EIDRM]) { shmctl(id, IPC_STAT, &status) }) == -1
    #else
      return false
    #endif
  }
}
