import CSystem

/// The resident bytes of all this process's allocators whose devices draw on the same RAM.
public enum SharedRAM {
  nonisolated(unsafe) private static let total: UnsafeMutablePointer<UInt> = {
    let word = UnsafeMutablePointer<UInt>.allocate(capacity: 1)
    word.initialize(to: 0)
    return word
  }()

  public static var resident: Int { Int(bitPattern: sys_load(total)) }

  static func add(_ bytes: Int) { sys_add(total, bytes) }
}
