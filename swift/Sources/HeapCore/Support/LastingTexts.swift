import CSystem

/// One copy of each text, kept until this goes, so that a pointer handed to C never dangles.
struct LastingTexts: ~Copyable {
  private var copies: [String: UnsafeMutablePointer<CChar>] = [:]

  deinit { for copy in copies.values { free(copy) } }

  mutating func copy(of text: String) -> UnsafePointer<CChar>? {
    if copies[text] == nil { copies[text] = text.copiedForC() }
    return UnsafePointer(copies[text])
  }
}

extension String {
  /// A copy to give to `free`. Unlike `strdup`, it can draw on the reserve of memory.
  public func copiedForC() -> UnsafeMutablePointer<CChar>? {
    malloc(utf8.count + 1).flatMap { strcpy($0.assumingMemoryBound(to: CChar.self), self) }
  }
}
