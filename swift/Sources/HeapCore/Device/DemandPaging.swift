/// Committed memory takes RAM only once it is touched: a whole page at a time where pages are huge,
/// as new ones are, and otherwise a small page at a time. Huge pages are several times faster.
///
/// Every extent here is resident and committed. Those called `pages` are whole pages.
public protocol DemandPaging: PageCommitting {
  /// At least a 512th of a page.
  var smallPageSize: Int { get }
  /// Whether any page at all is small. Like `isSmall`, it makes no system call.
  var hasSmallPages: Bool { get }

  func isSmall(page: Address) -> Bool
  /// For touches from now on. Contents stay as they are.
  func setSmall(_ isSmall: Bool, pages: Extent)

  /// How many of the bytes, which lie in one page, are in RAM.
  func touchedBytes(in bytes: Extent) -> Int
  /// About how many of them are not zero, which is all that shows a write to a new huge page.
  func nonzeroBytes(in bytes: Extent) -> Int

  /// Makes pages with dead contents as good as new.
  func renew(_ pages: Extent)
  /// Takes whole small pages with dead contents out of RAM. They stay committed.
  func discard(_ bytes: Extent)

  /// The whole process's memory in RAM that no disk backs, ours and shared memory included. Nil
  /// where the system does not say.
  func processBytes() -> Int?
  /// It costs far less to ask.
  var activity: Activity { get }
}

/// What all of the process's threads have done so far.
public struct Activity: Sendable {
  public var faults: Int
  public var cpuNanoseconds: Int

  public init(faults: Int, cpuNanoseconds: Int) {
    (self.faults, self.cpuNanoseconds) = (faults, cpuNanoseconds)
  }
}
