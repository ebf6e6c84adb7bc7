/// The RAM that pages of files may take, as a running mean.
///
/// A kernel's figure swings by a tenth as pages come and go. A plan that followed it would offload
/// blocks at each dip, only to read them again. The kernel itself deals with a sudden fall.
struct FileRoom {
  private(set) var bytes = 0
  private var latestLook: Int?

  mutating func update(at now: Int, look: () -> Int) {
    let window = Tuning.fileRoomWindow
    let passed = min(latestLook.map { now - $0 } ?? window, window)
    guard passed >= Tuning.fileRoomInterval else { return }
    bytes += Int(Double(look() - bytes) * Double(passed) / Double(window))
    latestLook = now
  }
}
