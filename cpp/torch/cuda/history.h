// What torch.cuda.memory._record_memory_history keeps, for our blocks and pages.
#pragma once

#include <torch/headeronly/version.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <unordered_map>

#include "snapshot.h"

namespace metalheap::cuda {

class History {
 public:
  using Action = caching::TraceEntry::Action;
  using Context = std::shared_ptr<c10::GatheredContext>;

  // Each entry of a thread carries these.
  static inline thread_local std::string user_metadata;
  static inline thread_local std::vector<std::string> compile_contexts;

  bool is_on() const { return is_on_; }

  // As with stock, turning it off forgets the entries, and live blocks keep their stacks.
  void configure(bool is_on, caching::CreateContextFn gather, size_t most_entries,
                 caching::RecordContext when, bool clears,
                 const std::vector<std::string>& skipped) {
    TORCH_CHECK(gather || when == caching::RecordContext::NEVER, "nothing can gather the stacks");
    std::lock_guard lock(mutex_);
    if (clears || !is_on) logs_.clear();
    most_entries_ = std::max<size_t>(most_entries, 1);
    for (auto& [device, log] : logs_) trim(log);
    skipped_.clear();
    for (const auto& [name, action] : kNames) {
      if (std::ranges::count(skipped, name)) skipped_.push_back(action);
    }
    if (gather) gather_ = gather;
    when_ = is_on ? when : caching::RecordContext::NEVER;
    is_on_ = is_on;
  }

  // Later changes of a GPU's pages are told against what it has now.
  void start_from(mh_allocator* heap, c10::DeviceIndex device) {
    std::lock_guard lock(mutex_);
    const auto [log, is_new] = logs_.try_emplace(device);
    if (is_new) log->second.runs = runs_of(segments_of(heap, device));
  }

  void allocated(const Block& block, mh_allocator* heap) {
    if (!is_on_) return;
    const Context context = gather(caching::RecordContext::STATE);
    std::lock_guard lock(mutex_);
    if (context) contexts_[block.address] = context;
    if (!is_current(logs_[block.device].runs, block, heap)) {
      follow_pages(segments_of(heap, block.device), block.device, context);
    }
    add(Action::ALLOC, block, context);
  }

  void will_free(const Block& block) {
    Context context = gather(caching::RecordContext::ALL);
    std::lock_guard lock(mutex_);
    const auto made = contexts_.extract(block.address);
    if (made && !context) context = made.mapped();
    add(Action::FREE_REQUESTED, block, context);
    add(Action::FREE_COMPLETED, block, context);
  }

  void ran_out(const Block& wanted) {
    const Context context = gather(caching::RecordContext::ALLOC);
    std::lock_guard lock(mutex_);
    add(Action::OOM, wanted, context);
  }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 16
  void annotate(const Block& block, const std::string& text) {
    const Context context = gather(caching::RecordContext::ALLOC);
    std::lock_guard lock(mutex_);
    add(Action::ANNOTATE, block, context, text);
  }
#endif

  // After pages have gone back. An idle release shows only with the next entry.
  void purged(mh_allocator* heap, c10::DeviceIndex device) {
    if (!is_on_) return;
    const Context context = gather(caching::RecordContext::ALL);
    std::lock_guard lock(mutex_);
    follow_pages(segments_of(heap, device), device, context);
  }

  Context context_of(const void* address) {
    std::lock_guard lock(mutex_);
    return find_context(address);
  }

  // Returns a GPU's segments with their blocks' stacks, and merges the entries that led to them
  // into `entries`, unless that is null.
  std::vector<SegmentInfo> read(mh_allocator* heap, c10::DeviceIndex device,
                                std::vector<caching::TraceEntry>* entries) {
    std::lock_guard lock(mutex_);
    std::vector<SegmentInfo> segments = segments_of(heap, device);
    for (SegmentInfo& segment : segments) {
      auto* address = reinterpret_cast<const char*>(segment.address);
      for (auto& block : segment.blocks) {
        if (block.allocated) block.context_when_allocated = find_context(address);
        address += block.size;
      }
    }
    if (!is_on_ || !entries) return segments;
    follow_pages(segments, device, nullptr);
    const auto& own = logs_[device].entries;
    const auto middle = entries->insert(entries->end(), own.begin(), own.end());
    std::ranges::inplace_merge(*entries, middle, {}, [](auto& entry) { return entry.time_.t_; });
    return segments;
  }

 private:
  // Unbroken runs of pages, by address. Each is described as if it were a block.
  using Runs = std::vector<Block>;

  struct Log {
    std::deque<caching::TraceEntry> entries;
    Runs runs;  // As the entries leave them.
  };

  static constexpr std::pair<const char*, Action> kNames[] = {
      {"alloc", Action::ALLOC},
      {"free_requested", Action::FREE_REQUESTED},
      {"free_completed", Action::FREE_COMPLETED},
      {"segment_map", Action::SEGMENT_MAP},
      {"segment_unmap", Action::SEGMENT_UNMAP},
      {"oom", Action::OOM}};

  static char* start_of(const Block& run) { return static_cast<char*>(run.address); }
  static char* end_of(const Block& run) { return start_of(run) + run.requested; }

  static Runs runs_of(const std::vector<SegmentInfo>& segments) {
    Runs runs;
    for (const SegmentInfo& segment : segments) {
      runs.push_back({reinterpret_cast<void*>(segment.address), segment.total_size,
                      reinterpret_cast<mh_stream>(segment.stream),
                      to_pool(segment.owner_private_pool_id), segment.device});
    }
    std::ranges::sort(runs, {}, start_of);
    return runs;
  }

  // Spares most requests a walk of the heap.
  static bool is_current(const Runs& runs, const Block& made, mh_allocator* heap) {
    uint64_t held = 0;
    bool is_covered = false;
    for (const Block& run : runs) {
      held += run.requested;
      is_covered |= start_of(run) <= start_of(made) && end_of(made) <= end_of(run) &&
                    run.stream == made.stream;
    }
    return is_covered && held == cuda::read(mh_peek_stats, heap).held;
  }

  // The parts of `runs` that are in none of `others`.
  static Runs without(const Runs& runs, const Runs& others) {
    Runs rest;
    for (const Block& run : runs) {
      char* start = start_of(run);
      const auto keep_up_to = [&](char* end) {
        if (start >= end) return;
        rest.push_back({start, static_cast<size_t>(end - start), run.stream, run.pool, run.device});
      };
      auto other = std::ranges::upper_bound(others, start, {}, end_of);
      for (; other != others.end() && start_of(*other) < end_of(run); ++other) {
        if (other->stream != run.stream) continue;
        keep_up_to(start_of(*other));
        start = end_of(*other);
      }
      keep_up_to(end_of(run));
    }
    return rest;
  }

  // torch's viewer needs each block to lie in a segment. So a page that moves is unmapped here and
  // mapped there, as in torch's expandable segments.
  void follow_pages(const std::vector<SegmentInfo>& segments, c10::DeviceIndex device,
                    const Context& context) {
    const Runs now = runs_of(segments), before = std::exchange(logs_[device].runs, now);
    for (const Block& run : without(before, now)) add(Action::SEGMENT_UNMAP, run, context);
    for (const Block& run : without(now, before)) add(Action::SEGMENT_MAP, run, context);
  }

  // It takes Python's lock, so the caller must hold none.
  Context gather(caching::RecordContext least) const {
    return when_ < least ? nullptr : gather_.load()();
  }

  Context find_context(const void* address) const {
    const auto found = contexts_.find(address);
    return found == contexts_.end() ? nullptr : found->second;
  }

  void add(Action action, const Block& block, const Context& context,
           const std::string& metadata = user_metadata) {
    if (!is_on_ || std::ranges::count(skipped_, action)) return;
    Log& log = logs_[block.device];
    auto& entry = log.entries.emplace_back(
        action, block.device, reinterpret_cast<size_t>(block.address), block.requested,
        reinterpret_cast<cudaStream_t>(block.stream), to_id(block.pool), 0,
        when_ < caching::RecordContext::ALLOC ? nullptr : context,
        compile_contexts.empty() ? "N/A" : compile_contexts.back(), metadata);
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    entry.time_.t_ = now / std::chrono::microseconds(1);
    trim(log);
  }

  void trim(Log& log) const {
    while (log.entries.size() > most_entries_) log.entries.pop_front();
  }

  ForkSafeMutex mutex_;
  std::atomic<bool> is_on_ = false;
  std::atomic<caching::CreateContextFn> gather_ = nullptr;
  std::atomic<caching::RecordContext> when_ = caching::RecordContext::NEVER;
  size_t most_entries_ = 1;
  std::vector<Action> skipped_;
  std::map<c10::DeviceIndex, Log> logs_;
  std::unordered_map<const void*, Context> contexts_;
};

}  // namespace metalheap::cuda
