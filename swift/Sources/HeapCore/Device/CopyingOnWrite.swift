/// After a fork, a resident page that either side writes is in RAM twice. The child's can go to a
/// file instead, at the same address. All extents here are whole pages.
public protocol CopyingOnWrite: ForkSurviving, DemandPaging {
  /// What RAM has left beside its reserve, which is negative once that is being used.
  var ram: (room: Int, reserve: Int) { get }

  /// Before `willFork`: the child will move these pages to a file when it is asked to.
  func willShare(_ pages: [Extent])
  /// Whether such children may still be there. It makes no system call.
  var hasChildren: Bool { get }
  /// Asks for the pages that this process has rewritten or freed since. With `holdingWriters`, no
  /// other thread runs until the children have done it.
  func askChildrenToSpill(holdingWriters: Bool)

  /// Whether this process is such a child. These three make no system call either.
  var hasParent: Bool { get }
  var isAskedToSpill: Bool { get }
  /// Whether it has private mappings of files that an ancestor made for it.
  var hasInheritedFiles: Bool { get }
  /// Moves those that were asked for among `pages`. No page of their heaps may serve again.
  func spillForParent(_ pages: [Extent])
  /// Moves each inherited heap or file of which it has written that many bytes to a spill file of
  /// its own, since the written pages cannot page. `used` is as for `willFork`.
  func takeOwnCopies(of used: [Extent], whereWritten bytes: Int)
}
