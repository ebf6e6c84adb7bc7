import CSystem

/// In one write, so that the lines of several processes do not mix.
public func warn(_ text: String) { StandardError.write("metalheap: \(text)\n") }

/// For a forked child that cannot be given its parent's memory.
public func stopProcess(because text: String) -> Never {
  StandardError.write("metalheap: error: \(text)\n")
  _exit(1)
}

/// In a program that has no standard error, its number goes to the next file that is opened.
enum StandardError {
  /// As the first allocator found it.
  static let wasOpen = sys_is_inheritable(STDERR_FILENO)

  /// A standard stream is inherited across `exec`, and a file that Python opens is not.
  static func write(_ line: String) {
    guard wasOpen, sys_is_inheritable(STDERR_FILENO) else { return }
    _ = CSystem.write(STDERR_FILENO, line, line.utf8.count)
  }
}
