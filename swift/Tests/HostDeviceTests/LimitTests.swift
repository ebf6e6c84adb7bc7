import Testing

@testable import HeapCore
@testable import HostDevice

#if os(Linux)
  @Suite struct LimitTests {
    private static let machine = [
      "/proc/meminfo": "MemTotal:  67108864 kB\nMemFree: 1 kB\nMemAvailable:   33554432 kB\n"
    ]

    private func memory(_ files: [String: String], in scratch: Scratch) throws -> SystemMemory {
      try scratch.write(Self.machine.merging(files) { $1 })
      return SystemMemory(system: System(), root: scratch.path)
    }

    @Test func roomIsWhatIsAvailableLessAReserve() throws {
      let scratch = try Scratch()
      let memory = try memory([:], in: scratch)
      #expect(memory.size == 64.gibibytes && memory.room == 28.gibibytes)
      try scratch.write(["/proc/meminfo": "MemTotal: 67108864 kB\nMemAvailable: 1048576 kB\n"])
      #expect(memory.room == -3.gibibytes)
    }

    @Test func aVersion2ParentsLimitCountsAndItsFileCacheDoesNot() throws {
      let scratch = try Scratch()
      let memory = try memory(
        [
          "/proc/self/cgroup": "0::/jobs/ours\n",
          "/proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n",
          "/sys/fs/cgroup/jobs/ours/memory.max": "max\n",
          "/sys/fs/cgroup/jobs/memory.max": "\(4.gibibytes)\n",
          "/sys/fs/cgroup/jobs/memory.current": "\(3.gibibytes)\n",
          "/sys/fs/cgroup/jobs/memory.stat":
            "anon 5\ninactive_file \(1.gibibytes)\nactive_file \(1.gibibytes)\n",
        ], in: scratch)
      #expect(memory.size == 4.gibibytes && memory.room == 2560.mebibytes)
    }

    @Test func aVersion1LimitIsFoundInsideAContainer() throws {
      let scratch = try Scratch()
      let memory = try memory(
        [
          "/proc/self/cgroup": "5:cpu:/box/1\n4:memory:/box/1\n",
          "/proc/self/mountinfo":
            "30 25 0:26 /box/1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
          "/sys/fs/cgroup/memory/memory.limit_in_bytes": "\(2.gibibytes)\n",
          "/sys/fs/cgroup/memory/memory.usage_in_bytes": "\(1.gibibytes)\n",
          "/sys/fs/cgroup/memory/memory.stat":
            "inactive_file 1\ntotal_inactive_file \(256.mebibytes)\n",
        ], in: scratch)
      #expect(memory.size == 2.gibibytes && memory.room == 768.mebibytes)
    }

    @Test func aVersion1LimitOnAParentThatIsOutOfSightIsObeyed() throws {
      let scratch = try Scratch()
      let memory = try memory(
        [
          "/proc/self/cgroup": "4:memory:/pod/box\n",
          "/proc/self/mountinfo":
            "30 25 0:26 /pod/box /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n",
          "/sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
          "/sys/fs/cgroup/memory/memory.usage_in_bytes": "\(1.gibibytes)\n",
          "/sys/fs/cgroup/memory/memory.stat": "hierarchical_memory_limit \(2.gibibytes)\n",
        ], in: scratch)
      #expect(memory.size == 2.gibibytes && memory.room == 512.mebibytes)
    }

    @Test func reclaimableSlabsAreRoom() throws {
      let scratch = try Scratch()
      let memory = try memory(
        [
          "/proc/self/cgroup": "0::/\n",
          "/proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
          "/sys/fs/cgroup/memory.max": "\(4.gibibytes)\n",
          "/sys/fs/cgroup/memory.current": "\(4.gibibytes)\n",
          "/sys/fs/cgroup/memory.stat":
            "slab_reclaimable \(3.gibibytes)\nslab_unreclaimable \(1.gibibytes)\n",
        ], in: scratch)
      #expect(memory.room == 2560.mebibytes)
    }

    @Test(arguments: [(0, 28.gibibytes), (2, 3584.mebibytes)])
    func theCommitLimitBoundsOursWhereItIsEnforced(mode: Int, capacity: Int) throws {
      let scratch = try Scratch()
      let commit = "CommitLimit: 8388608 kB\nCommitted_AS: 4194304 kB\n"
      try scratch.write(Self.machine.mapValues { $0 + commit })
      try scratch.write(["/proc/sys/vm/overcommit_memory": "\(mode)\n"])
      #expect(HostDevice(system: System(), root: scratch.path).capacity(resident: 0) == capacity)
    }

    @Test(arguments: [
      (
        "0", 64.gibibytes,
        "28 GiB that the machine's RAM leaves, and paging is off. Of 64 GiB in all, others hold 32 GiB and 4 GiB is in reserve"
      ),
      (
        "0", 4.gibibytes,
        "2.50 GiB that the cgroup's memory limit leaves, and paging is off. Of 4 GiB in all, others hold 1 GiB and 512 MiB is in reserve"
      ),
      (
        "0", 1280.mebibytes,
        "the 0 bytes that the cgroup's memory limit leaves, and paging is off. Of 1.25 GiB in all, others hold 1 GiB and 256 MiB is in reserve"
      ),
      (
        "2", 64.gibibytes,
        "3.50 GiB that the machine's commit limit (vm.overcommit_memory=2) leaves, and paging is off. Of 8 GiB in all, others hold 4 GiB and 512 MiB is in reserve"
      ),
    ])
    func runningOutNamesWhatBinds(mode: String, cgroupLimit: Int, words: String) throws {
      let scratch = try Scratch()
      let commit = "CommitLimit: 8388608 kB\nCommitted_AS: 4194304 kB\n"
      try scratch.write(Self.machine.mapValues { $0 + commit })
      try scratch.write([
        "/proc/sys/vm/overcommit_memory": mode, "/proc/self/cgroup": "0::/\n",
        "/proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "/sys/fs/cgroup/memory.max": "\(cgroupLimit)\n",
        "/sys/fs/cgroup/memory.current": "\(1.gibibytes)\n",
      ])
      var settings = Settings()
      settings.permitExceedingSystemRAM = false
      let device = HostDevice(system: System(), root: scratch.path)
      let heap = try Allocator(device: device, settings: settings)
      var message = ""
      do { _ = try heap.allocate(UInt(64.gibibytes)) } catch { message = error.message }
      #expect(message.contains(words))
      #expect(message.contains("Give the container") == (cgroupLimit < 64.gibibytes))
    }

    @Test(arguments: [("max", 3072), ("\(512.mebibytes)", 1536), ("0", 1024)])
    func theLastResortHasTheReserveAndTheSwap(swapLimit: String, mebibytes: Int) throws {
      let scratch = try Scratch()
      try scratch.write(Self.machine.mapValues { $0 + "SwapFree: 2097152 kB\n" })
      try scratch.write([
        "/proc/self/cgroup": "0::/\n",
        "/proc/self/mountinfo": "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "/sys/fs/cgroup/memory.max": "\(1.gibibytes)\n", "/sys/fs/cgroup/memory.current": "0\n",
        "/sys/fs/cgroup/memory.swap.max": swapLimit, "/sys/fs/cgroup/memory.swap.current": "0\n",
      ])
      let device = HostDevice(system: System(), root: scratch.path)
      #expect(device.capacity(resident: 0) == 768.mebibytes)
      #expect(device.capacityIntoReserve(resident: 0) == (mebibytes - 16).mebibytes)
    }

    @Test func untouchedPagesDoNotRaiseTheLimit() throws {
      let scratch = try Scratch()
      try scratch.write(Self.machine)
      let device = HostDevice(system: System(), root: scratch.path)
      let heap = try device.makeHeap(size: 64.mebibytes, backing: .resident)
      defer { device.releaseHeap(heap) }
      try device.commit(Extent(heap: heap, offset: 0, length: 64.mebibytes))
      UnsafeMutablePointer<UInt8>(bitPattern: heap.base)?.update(repeating: 1, count: 4.mebibytes)
      #expect(device.capacity(resident: 64.mebibytes) == 28.gibibytes + 4.mebibytes)
    }
  }
#endif
