import HeapCore

public final class VirtualHost: VirtualPages, FileSpilling {
  public init() { super.init(alignment: 64, pageSize: 2.mebibytes, costs: .host) }

  public func setSpillFolder(_ folder: String?) {}
  public func releaseUnusedFiles(thorough: Bool) -> Bool { false }

  public func recycle(_ pages: Extent) throws(DeviceError) {
    guard shouldFail(.recycle) else { return }
    mark(pages, isCommitted: false)
    throw DeviceError("recycle was made to fail")
  }

  /// The host cannot move a file's pages.
  override func remap(_ source: Extent, to target: Extent, busyOn: Stream?) -> Bool {
    source.heap.backing == .resident
  }
}
