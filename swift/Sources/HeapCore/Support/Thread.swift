import CSystem

/// A thread of the library's own, on which the program's signals never land. Nil if there is no
/// room for one. The caller joins it or detaches it.
public func startThread(_ body: @escaping @Sendable () -> Void) -> pthread_t? {
  var attributes = pthread_attr_t()
  pthread_attr_init(&attributes)
  defer { pthread_attr_destroy(&attributes) }
  // The default of 8 MiB would count against RLIMIT_DATA.
  pthread_attr_setstacksize(&attributes, 2.mebibytes)
  // The thread inherits the mask.
  var (everySignal, usualMask) = (sigset_t(), sigset_t())
  sigfillset(&everySignal)
  pthread_sigmask(SIG_SETMASK, &everySignal, &usualMask)
  defer { pthread_sigmask(SIG_SETMASK, &usualMask, nil) }
  #if os(Linux)
    var thread = pthread_t()
  #else
    var thread: pthread_t?
  #endif
  let work = Unmanaged.passRetained(Work(body))
  guard pthread_create(&thread, &attributes, { Work.run($0) }, work.toOpaque()) == 0 else {
    work.release()
    return nil
  }
  return thread
}

private final class Work {
  private let body: () -> Void

  init(_ body: @escaping () -> Void) { self.body = body }

  static func run(_ work: UnsafeMutableRawPointer?) -> UnsafeMutableRawPointer? {
    // Even a `free` makes `malloc` set 64 MiB of addresses aside for the thread.
    let kept = work.map { Unmanaged<Work>.fromOpaque($0).takeRetainedValue() }
    withExtendedLifetime(kept) { $0?.body() }
    return nil
  }
}
