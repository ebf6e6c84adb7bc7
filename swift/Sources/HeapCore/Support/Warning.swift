import CSystem

/// In one write, so that the lines of several processes do not mix.
public func warn(_ text: String) {
  let line = "metalheap: warning: \(text)\n"
  _ = write(STDERR_FILENO, line, line.utf8.count)
}
