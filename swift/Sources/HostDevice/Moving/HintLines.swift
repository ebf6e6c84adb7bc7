#if os(Linux)
  import CSystem
  import HeapCore

  /// Two threads, one for each direction, which work through their queues in order.
  final class HintLines: @unchecked Sendable {
    private struct Line {
      var jobs: ArraySlice<Range<Address>> = []
      var done: UInt64 = 0
      var hasThread = false
    }

    private let move: @Sendable (Direction, Range<Address>) -> Void
    private let process = getpid()
    private let mutex = UnsafeMutablePointer<pthread_mutex_t>.allocate(capacity: 1)
    private let changed = UnsafeMutablePointer<pthread_cond_t>.allocate(capacity: 1)
    private var lines = [Line(), Line()]
    private var isStopping = false

    init(move: @escaping @Sendable (Direction, Range<Address>) -> Void) {
      self.move = move
      pthread_mutex_init(mutex, nil)
      pthread_cond_init(changed, nil)
    }

    deinit {
      mutex.deallocate()
      changed.deallocate()
    }

    /// A job for which there is no thread is left out.
    func start(_ direction: Direction, _ bytes: Range<Address>) -> Fence {
      let index = direction.rawValue
      return holding {
        if !lines[index].hasThread, let thread = startThread({ self.work(direction) }) {
          pthread_detach(thread)
          lines[index].hasThread = true
        }
        if lines[index].hasThread { lines[index].jobs.append(bytes) }
        pthread_cond_broadcast(changed)
        return (lines[index].done + UInt64(lines[index].jobs.count)) << 1 | Fence(index)
      }
    }

    func wait(for fence: Fence) {
      holding {
        while lines[Int(fence & 1)].done < fence >> 1 { pthread_cond_wait(changed, mutex) }
      }
    }

    /// The threads end after the jobs that are under way. A forked child has none.
    func stop() {
      guard getpid() == process else { return }
      holding {
        isStopping = true
        pthread_cond_broadcast(changed)
      }
    }

    private func holding<Result>(_ body: () -> Result) -> Result {
      pthread_mutex_lock(mutex)
      defer { pthread_mutex_unlock(mutex) }
      return body()
    }

    private func work(_ direction: Direction) {
      let index = direction.rawValue
      holding {
        while !isStopping {
          guard let bytes = lines[index].jobs.first else {
            pthread_cond_wait(changed, mutex)
            continue
          }
          pthread_mutex_unlock(mutex)
          move(direction, bytes)
          pthread_mutex_lock(mutex)
          lines[index].jobs.removeFirst()
          lines[index].done += 1
          pthread_cond_broadcast(changed)
        }
      }
    }
  }
#endif
