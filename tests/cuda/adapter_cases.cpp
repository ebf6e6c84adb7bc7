// Drives the real adapter as torch does, down to the stand-in driver. Runs the case named by its
// argument, or else each in a fork, since loading torch takes longer than most of them do.
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>
#include <thread>

#include "adapter_drop_in_cases.h"
#include "adapter_foresight_cases.h"
#include "adapter_rig.h"

namespace {

void statistics() {
  EXPECT(attach() == "" && attach() == "" && caching::name() == "metalheap");
  EXPECT(c10::GetAllocator(c10::kCUDA) == caching::get() && !tensor(0));
  auto small = tensor(1);
  tensor(10 * MiB);
  EXPECT(allocated().current == 512 && allocated().peak == 10 * MiB + 512);
  EXPECT(reserved().current == 16 * MiB && allocated(1).peak == 0);
  const auto stats = caching::getDeviceStats(0);
  EXPECT(stats.requested_bytes[0].current == 1 && stats.allocation[1].current == 1);
  EXPECT(stats.allocation[2].freed == 1);
  caching::emptyCache();
  caching::resetPeakStats(0);
  caching::resetAccumulatedStats(0);
  EXPECT(allocated().peak == 512 && reserved().peak == 4 * MiB && allocated().allocated == 0);
  EXPECT(fails_with<c10::Error>("Invalid device", [] { allocated(2); }));
}

void empty_cache_waits() {
  attach();
  fill(tensor(8 * MiB), 1);
  caching::emptyCache();
  EXPECT(reserved().current == 0);
}

void memory_fraction() {
  stock.fraction = 0.5;
  attach();
  EXPECT(caching::getMemoryFraction(0) == 0.5 && caching::getMemoryFraction(1) == 1);
  caching::setMemoryFraction(1.0 / 64, 0);
  size_t observed = 0, room = 0;
  caching::attachOutOfMemoryObserver(
      [&](int64_t, size_t size, size_t, size_t) { observed = size; });
  auto kept = tensor(40 * MiB);
  caching::cacheInfo(0, &room);
  EXPECT(room == 24 * MiB);
  EXPECT(fails_with<c10::OutOfMemoryError>("CUDA out of memory. Tried to allocate 40.00 MiB",
                                           [] { tensor(40 * MiB); }));
  EXPECT(observed == 40 * MiB && caching::getDeviceStats(0).num_ooms == 1 && tensor(20 * MiB));
  caching::setMemoryFraction(1, 0);
  EXPECT(tensor(100 * MiB));
  EXPECT(fails_with<c10::OutOfMemoryError>("maximum", [] { tensor(size_t{1} << 62); }));
}

void record_stream() {
  attach();
  const CUstream side = make_stream();
  auto first = tensor(4 * MiB);
  fill(first, 1, side);
  caching::recordStream(first, wrap(side, 0));
  first.clear();
  auto second = tensor(4 * MiB);
  fill(second, 2);
  cuStreamSynchronize(nullptr);
  EXPECT(first_byte(second) == 2);
}

void two_gpus() {
  attach();
  auto early = tensor(4 * MiB);
  caching::enablePeerAccess(1, 0);
  auto late = tensor(4 * MiB);
  use_gpu(1);
  auto other = tensor(2 * MiB);
  EXPECT(other.device().index() == 1 && allocated(1).current == 2 * MiB && stock.log == "peer ");
  fill(early, 1);
  EXPECT(first_byte(early) == 1);

  fill(late, 2);
  caching::recordStream(late, wrap(nullptr, 1));
  const CUdeviceptr busy = address(late);
  late.clear();
  use_gpu(0);
  EXPECT(address(tensor(4 * MiB)) != busy);

  caching::memcpyAsync(other.get(), 1, early.get(), 0, 1, nullptr, false);
  EXPECT(last_copy == "peer");
  caching::memcpyAsync(other.get(), 1, early.get(), 0, 1, nullptr, true);
  EXPECT(last_copy == "direct");
}

void graph_pool() {
  attach();
  tensor(16 * MiB);
  c10::DataPtr output;
  CUdeviceptr temporary = 0;
  capture([&] {
    output = tensor(4 * MiB);
    temporary = address(tensor(8 * MiB));
    caching::emptyCache();
  });
  EXPECT(reserved().current == 28 * MiB);
  caching::emptyCache();
  EXPECT(reserved().current == 12 * MiB && caching::getPoolUseCount(0, kPool) == 1);
  const auto segments = caching::snapshot(kPool).segments;
  EXPECT(segments.size() == 1 && segments[0].owner_private_pool_id == kPool);
  EXPECT(segments[0].address == address(output) && segments[0].allocated_size == 4 * MiB);

  // A replay runs on another stream than the capture did, and may outlast the graph.
  cuMemsetD8Async(temporary, 1, 8 * MiB, nullptr);
  caching::releasePool(0, kPool);
  mh_empty_cache(heaps[0]);
  EXPECT(reserved().current == 12 * MiB);
  caching::emptyCache();
  EXPECT(reserved().current == 4 * MiB);
}

void checkpoint() {
  attach();
  c10::DataPtr first, second, later;
  capture([&] {
    auto temporary = tensor(3 * MiB);
    first = tensor(5 * MiB);
    second = tensor(100);
  });
  const auto state = caching::getCheckpointState(0, kPool);
  const std::unordered_set<void*> outputs{first.get(), second.get()};
  first.clear();
  second.clear();
  capture([&] { later = tensor(8 * MiB); });
  EXPECT(!caching::checkPoolLiveAllocations(0, kPool, outputs));
  void* stale = later.release_context();
  const auto delta = caching::setCheckpointPoolState(0, state);
  EXPECT(delta.ptrs_freed == std::vector{stale} && delta.dataptrs_allocd.size() == 2);
  EXPECT(delta.dataptrs_allocd[0].get_deleter() == caching::get()->raw_deleter());
  EXPECT(caching::checkPoolLiveAllocations(0, kPool, outputs));
  capture([&] { EXPECT(tensor(8 * MiB).get() != stale); });
}

void history() {
  using Action = caching::TraceEntry::Action;
  const auto actions = [] {
    std::vector<Action> found;
    const auto snapshot = caching::snapshot();
    for (const auto& entry : snapshot.device_traces.at(0)) found.push_back(entry.action_);
    return found;
  };
  const auto gather = [] { return std::make_shared<c10::GatheredContext>(); };
  attach();
  caching::recordHistory(true, +gather, 100, caching::RecordContext::ALL, false, {});
  auto kept = tensor(8 * MiB);
  const auto snapshot = caching::snapshot();
  const auto& made = snapshot.device_traces.at(0).back();
  EXPECT(made.addr_ == address(kept) && made.size_ == 8 * MiB && made.context_);
  EXPECT(snapshot.segments.at(0).blocks.at(0).context_when_allocated == made.context_);
  kept.clear();
  caching::emptyCache();
  EXPECT(actions() == std::vector({Action::SEGMENT_MAP, Action::ALLOC, Action::FREE_REQUESTED,
                                   Action::FREE_COMPLETED, Action::SEGMENT_UNMAP}));

  caching::recordHistory(true, +gather, 2, caching::RecordContext::ALL, true, {"free_completed"});
  tensor(MiB);
  EXPECT(actions() == std::vector({Action::ALLOC, Action::FREE_REQUESTED}));
  caching::recordHistory(false, nullptr, 1, caching::RecordContext::NEVER, false, {});
  tensor(MiB);
  EXPECT(!caching::isHistoryEnabled() && actions().empty());
}

void too_late() {
  auto earlier = tensor(1);
  EXPECT(attach().find("before the first CUDA tensor") != std::string::npos);
  EXPECT(caching::get() == &stock && tensor(1));
}

void detach() {
  attach();
  auto ours = tensor(MiB);
  void* raw = caching::raw_alloc(1);
  capture([] { tensor(1); });
  metalheap_cuda_detach();
  auto theirs = tensor(1);
  EXPECT(caching::name() == "native" && stock.blocks.count(theirs.get()));
  caching::recordStream(ours, wrap(make_stream(), 0));
  caching::raw_delete(raw);
  caching::releasePool(0, kPool);
  EXPECT(stock.log == "");
  caching::recordStream(theirs, wrap(nullptr, 0));
  capture([] { EXPECT(stock.blocks.count(tensor(1).get())); });
  caching::releasePool(0, kPool);
  EXPECT(stock.log == "record begin end release ");
  fill(ours, 3);
  EXPECT(first_byte(ours) == 3);
}

void threads() {
  attach();
  std::vector<std::jthread> workers;
  for (unsigned char mark = 1; mark <= 4; ++mark) {
    workers.emplace_back([mark] {
      use_gpu(0);
      current_stream = make_stream();
      for (size_t round = 1; round <= 300; ++round) {
        auto data = tensor(512 + round * round * mark * 997 % (9 * MiB));
        fill(data, mark);
        if (round % 3 == 0) EXPECT(first_byte(data) == mark);
        if (round % 50 == 0) caching::emptyCache();
      }
    });
  }
  workers.clear();
  EXPECT(allocated().current == 0);
}

// Under the mps policy heaps are small, so both GPUs have blocks in the same 256 MiB of addresses.
void neighbouring_gpus() {
  mh_settings settings{};
  settings.struct_size = sizeof settings;
  settings.policy = MH_POLICY_MPS;
  for (mh_allocator* heap : heaps) mh_change_settings(heap, &settings, MH_SETTING_ALL);
  attach();
  auto first = tensor(512);
  use_gpu(1);
  auto second = tensor(1024);
  EXPECT(address(first) >> 28 == address(second) >> 28);
  first.clear();
  EXPECT(allocated(0).current == 0 && allocated(1).current == 1024);
}

// Each of the other threads spends most of its time under one of the adapter's locks.
void forks() {
  attach();
  auto inherited = tensor(MiB);
  caching::beginAllocateToPool(0, kPool, [](CUstream stream) { return usleep(100), !stream; });
  std::vector<std::jthread> workers;
  const auto keep = [&](void (*action)()) {
    workers.emplace_back([action](std::stop_token stop) {
      for (use_gpu(0); !stop.stop_requested(); std::this_thread::yield()) action();
    });
  };
  keep([] { tensor(1); });
  keep([] { caching::getDeviceStats(0); });
  keep([] { caching::attachOutOfMemoryObserver([](int64_t, size_t, size_t, size_t) {}); });
  for (int round = 0; round < 50; ++round) {
    if (fork() == 0) {
      alarm(20);
      const int64_t before = allocated().current;
      inherited.clear();
      caching::releasePool(0, kPool);
      caching::attachOutOfMemoryObserver({});
      caching::emptyCache();
      const bool is_refused = fails_with<c10::Error>("forked child", [] { tensor(1); });
      _exit(!is_refused || before - allocated().current != MiB);
    }
    int status = -1;
    wait(&status);
    EXPECT(status == 0);
  }
}

void run(const std::string& name, void (*body)()) {
  if (name == "sharing_plain_pages") setenv("STANDIN_FILE_HANDLES", "0", 1);
  for (int32_t gpu : {0, 1}) {
    const mh_device device{sizeof device, MH_DEVICE_CUDA, gpu, 0, 0};
    metalheap::cuda::check(mh_create(&device, nullptr, &heaps[gpu]));
  }
  use_gpu(0);
  body();
  for (mh_allocator* heap : heaps) metalheap::cuda::check(mh_validate(heap));
}

}  // namespace

int main(int count, char** arguments) {
#define CASE(name) \
  {                \
    #name, name    \
  }
  const std::map<std::string, void (*)()> cases{
      CASE(statistics),
      CASE(empty_cache_waits),
      CASE(memory_fraction),
      CASE(record_stream),
      CASE(two_gpus),
      CASE(graph_pool),
      CASE(checkpoint),
      CASE(history),
      CASE(too_late),
      CASE(detach),
      CASE(threads),
      CASE(neighbouring_gpus),
      CASE(forks),
      CASE(sharing),
      CASE(sharing_without_a_sender),
      CASE(sharing_plain_pages),
      CASE(a_handle_opens_one_live_block),
      CASE(only_the_sender_is_believed),
      CASE(a_foreign_capture_is_not_spoiled),
      CASE(a_stream_that_never_allocates_is_awaited),
      CASE(questions_of_torch_2_16),
      CASE(pools_from_before_the_swap),
      CASE(foreign_pool),
      CASE(foreign_pool_takes_the_cache),
      CASE(trackers),
      CASE(at_an_address),
      CASE(active_and_retries),
      CASE(finder),
      CASE(room_while_paging),
      CASE(random_programs),
      CASE(paging_threads),
      CASE(clean_weights_are_written_once),
      CASE(scattered_room_is_cleared),
      CASE(inputs_beyond_the_limit),
      CASE(no_room_on_the_host),
      CASE(a_capture_pins),
      CASE(switched_off),
      CASE(observing_stops_and_starts),
      CASE(a_foreign_capture_of_its_own_stream_pins),
      CASE(work_behind_a_gate_that_the_host_opens),
      CASE(a_fetch_spares_what_another_stream_still_reads),
      CASE(the_reasons_to_stay_are_counted),
      CASE(an_address_comes_from_the_gpu),
      CASE(a_child_leaves_it_alone)};
  if (count > 1) {
    run(arguments[1], cases.at(arguments[1]));
    return 0;
  }
  for (const auto& [name, body] : cases) {
    const pid_t child = fork();
    if (child == 0) {
      run(name, body);
      return 0;
    }
    int status = -1;
    waitpid(child, &status, 0);
    std::cout << name << ' ' << status << std::endl;
  }
}
