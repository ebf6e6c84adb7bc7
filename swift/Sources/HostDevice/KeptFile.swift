import CSystem
import HeapCore

/// A file that the library keeps open, in a process whose descriptors belong to the program.
///
/// The program may close ours, and its number may then be one of the program's own files. So the
/// number is checked before every use, and before it is closed.
final class KeptFile {
  private let system: System
  private let number: Int32
  private let identity: System.FileIdentity
  /// A page that nothing can read. While it is mapped, no other file can be given the same inode.
  private let pin: Address
  private var listing: [UInt64]?

  /// Closes `opened`, whatever comes of it.
  init(_ opened: Int32, system: System) throws(DeviceError) {
    defer { system.closeFile(opened) }
    let limit = Int(sys_descriptor_limit())
    let lowest =
      limit < 0 ? Tuning.lowestDescriptor : min(Tuning.lowestDescriptor, max(3, limit / 2))
    let identity = try system.identity(of: opened)
    let pin = try system.map(file: opened, System.smallPageSize, .none)
    do {
      number = try system.duplicate(opened, preferablyFrom: lowest)
    } catch {
      system.unmap(pin, System.smallPageSize)
      throw error
    }
    (self.system, self.identity, self.pin) = (system, identity, pin)
  }

  deinit {
    if let descriptor { system.closeFile(descriptor) }
    system.unmap(pin, System.smallPageSize)
  }

  /// Nil once the program has closed or replaced it.
  var descriptor: Int32? { (try? system.identity(of: number)) == identity ? number : nil }

  func requireDescriptor() throws(DeviceError) -> Int32 {
    guard let descriptor else { throw DeviceError("the program has closed the spill file") }
    return descriptor
  }

  #if os(Linux)
    /// As /proc/self/maps names it, which on some file systems is not as `fstat` does.
    var listedIdentity: [UInt64]? {
      if listing == nil { listing = system.fileMappings()?.first { $0.bytes.contains(pin) }?.file }
      return listing
    }

    func isPin(_ mapping: Range<Address>) -> Bool { mapping.lowerBound == pin }

    /// Another opening of the file, for a child to inherit. `isLent` while any process has one.
    func lend() throws(DeviceError) -> KeptFile {
      let path = "/proc/self/fd/\(try requireDescriptor())"
      let copy = try KeptFile(system.attempt(.open) { sys_open_for_writing(path) }, system: system)
      guard copy.identity == identity else { throw DeviceError("\(path) is another file") }
      try system.attempt(.flock) { sys_lock_as_reader(copy.number) }
      return copy
    }

    var isLent: Bool { descriptor.map(sys_has_readers) ?? false }
  #else
    var listedIdentity: [UInt64]? { nil }
    var isLent: Bool { false }

    func lend() throws(DeviceError) -> KeptFile {
      throw DeviceError("macOS cannot open a file that has no name")
    }
  #endif
}
