import CSystem
import HeapCore

#if os(Linux)
  /// Opens, reads and closes files of /proc and /sys for the background thread.
  ///
  /// That thread looks at any moment, so a descriptor of its own could take the number that the
  /// program has just freed for itself, or be closed by the program and given to another file. This
  /// one has a table of descriptors apart. The background thread cannot, as drivers need theirs.
  final class BackgroundReader: @unchecked Sendable {
    /// Calling a bare closure through a pointer would allocate.
    private struct Job { let body: () -> Void }

    /// Only the background thread comes here.
    nonisolated(unsafe) private static var current: BackgroundReader?

    private let process = getpid()
    private let begun = UnsafeMutablePointer<sem_t>.allocate(capacity: 1)
    private let ended = UnsafeMutablePointer<sem_t>.allocate(capacity: 1)
    private var job: UnsafePointer<Job>?
    private var isWorking = false

    /// On any other thread, or before Linux 5.9, it just runs `body`.
    static func run(_ body: () -> Void) {
      guard isBackgroundThread else { return body() }
      if current?.process != getpid() { current = BackgroundReader() }
      guard let reader = current, reader.isWorking else { return body() }
      withoutActuallyEscaping(body) { body in
        withUnsafePointer(to: Job(body: body)) {
          reader.job = $0
          sem_post(reader.begun)
          wait(for: reader.ended)
        }
      }
    }

    private init() {
      sem_init(begun, 0, 0)
      sem_init(ended, 0, 0)
      guard let thread = startThread({ self.work() }) else { return }
      pthread_detach(thread)
      Self.wait(for: ended)
    }

    private func work() {
      let hasOwnTable = sys_take_own_descriptors()
      isWorking = hasOwnTable
      sem_post(ended)
      while hasOwnTable {
        Self.wait(for: begun)
        doJob()
        sem_post(ended)
      }
    }

    /// Apart, so that no reference to the job is left when the caller goes on.
    @inline(never)
    private func doJob() { job?.pointee.body() }

    private static func wait(for semaphore: UnsafeMutablePointer<sem_t>) {
      while sem_wait(semaphore) != 0 {}
    }
  }
#else
  /// macOS has no such files.
  enum BackgroundReader {
    static func run(_ body: () -> Void) { body() }
  }
#endif
