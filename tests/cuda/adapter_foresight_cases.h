// Programs that page with foresight, through torch's dispatcher and down to the stand-in driver.
#pragma once

#include <ATen/ops/empty.h>
#include <sys/wait.h>

#include <random>
#include <ranges>
#include <thread>

#include "adapter_rig.h"
#include "standin/kernels.h"

extern "C" long standin_calls(const char* name);

namespace {

void start(size_t limit) {
  attach();
  limit_to(limit);
  metalheap_set_foresight(true);
}

mh_pager_stats moves() {
  mh_pager_stats stats;
  mh_pager_get_stats(heaps[0], &stats);
  return stats;
}

CUdeviceptr peek_address(const at::Tensor& tensor) {
  return kernels::device_pointer(metalheap::observer::block_of(tensor));
}

bool is_offloaded(const at::Tensor& tensor) {
  return std::ranges::any_of(metalheap::cuda::held_ranges(heaps[0]), [&](const mh_range& range) {
    return kernels::device_pointer(range.address) == peek_address(tensor) && range.is_spilled;
  });
}

// A tensor whose bytes are all the same, and what they should be.
struct Value {
  Value(size_t size, uint8_t byte) : tensor(at::empty(size, at::Device(at::kCUDA, 0))) {
    fill(byte);
  }

  void fill(uint8_t with) { tensor.fill_(byte = with); }

  void copy(const Value& source) {
    tensor.copy_(source.tensor);
    byte = source.byte;
  }

  // With no operator, which might fetch it.
  void check() const {
    EXPECT(!kept || kept == peek_address(tensor));
    for (const int64_t offset : {int64_t{0}, tensor.numel() / 2, tensor.numel() - 1}) {
      uint8_t found;
      cuMemcpyDtoH(&found, peek_address(tensor) + offset, 1);
      EXPECT(found == byte);
    }
  }

  at::Tensor tensor;
  uint8_t byte;
  CUdeviceptr kept = 0;
};

std::vector<Value> values(size_t count, size_t size) {
  std::vector<Value> made;
  for (size_t index = 0; index < count; ++index) made.emplace_back(size, index);
  return made;
}

void read_all(const std::vector<Value>& weights) {
  for (const Value& weight : weights) Value(weight.tensor.numel(), 0).copy(weight);
}

CUdeviceptr keep_in_custom_operator(const at::Tensor& tensor) {
  static const auto keep = c10::Dispatcher::singleton()
                               .findSchemaOrThrow("custom::keep_address", "")
                               .typed<int64_t(const at::Tensor&)>();
  return keep.call(tensor);
}

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {
    for (int slot = 0; slot < 24; ++slot) values_.emplace_back(size(), slot);
  }

  // One step, over and over, with rare surprises in the midst of the moves that are planned for it.
  void run(bool is_predictable) {
    const unsigned step_seed = random_();
    for (int step = 0; step < 6; ++step) {
      std::mt19937 script(is_predictable ? step_seed : random_());
      for (int line = 0; line < 48; ++line) {
        follow(script);
        if (random_() % 10 == 0) surprise(values_[random_() % values_.size()]);
      }
    }
    cuCtxSynchronize();
    for (const Value& value : values_) value.check();
  }

 private:
  size_t size() { return 2 * MiB + random_() % 2 * 512; }

  void follow(std::mt19937& script) {
    Value &target = values_[script() % 8], &source = values_[8 + script() % 16];
    const unsigned choice = script() % 8;
    if (choice == 0) return source.fill(random_());
    if (choice < 3) target = Value(size(), 0);
    if (source.tensor.numel() < target.tensor.numel()) target = Value(2 * MiB, 0);
    target.copy(source);
    if (choice == 3) target.check();
  }

  void surprise(Value& value) {
    const size_t size = value.tensor.numel();
    switch (random_() % 13) {
      case 0:
        value.kept = kernels::device_pointer(value.tensor.mutable_data_ptr());
        break;
      case 1:
        value.kept = kernels::device_pointer(value.tensor.const_data_ptr());
        break;
      case 2:
        value.kept = keep_in_custom_operator(value.tensor);
        break;
      case 3:
        value.tensor.round(value.byte = random_());
        break;
      case 4:
        value.tensor.resize_(size + 512);
        value.kept = 0;
        value.fill(random_());
        break;
      case 5:
        fill_on_another_stream(value);
        break;
      case 6:
        value.tensor.record_stream(wrap(side_, 0).unwrap());
        break;
      case 7:
        write_in_a_boxed_call(value);
        break;
      case 8:
        write_unobserved(value);
        break;
      case 9:
        record_in_a_foreign_graph(value);
        break;
      case 10:
        read_address_on_another_stream(value);
        break;
      default:
        value.check();
        value = Value(size, random_());
    }
    if (value.kept) cuMemsetD8Async(value.kept, value.byte = random_(), size, nullptr);
  }

  // The program's stream joins the other only after pressure that might move the tensor.
  void fill_on_another_stream(Value& value) {
    cuStreamSynchronize(nullptr);
    current_stream = side_;
    value.fill(random_());
    current_stream = nullptr;
    values(16, 2 * MiB);
    cuStreamSynchronize(side_);
  }

  // TorchScript leaves its own values on the stack, below the arguments.
  void write_in_a_boxed_call(Value& value) {
    const Value source(value.tensor.numel(), value.byte = random_());
    torch::jit::Stack stack{source.tensor, value.tensor, source.tensor, 1};
    c10::Dispatcher::singleton().findSchemaOrThrow("aten::add_", "Tensor").callBoxed(stack);
  }

  void write_unobserved(Value& value) {
    const Value source(value.tensor.numel(), value.byte = random_());
    const at::DisableRecordFunctionGuard unobserved;
    value.tensor.add_(source.tensor);
  }

  // torch hears nothing of the capture, and the graph keeps the address.
  void record_in_a_foreign_graph(Value& value) {
    CUgraph graph;
    cuStreamBeginCapture(current_stream = side_, CU_STREAM_CAPTURE_MODE_GLOBAL);
    value.tensor.fill_(0);
    value.kept = peek_address(value.tensor);
    cuStreamEndCapture(side_, &graph);
    current_stream = nullptr;
  }

  // What made the tensor has finished, so a program need not wait for its stream again.
  void read_address_on_another_stream(Value& value) {
    const c10::DataPtr copy = tensor(512);
    cuStreamSynchronize(nullptr);
    values(16, 2 * MiB);
    value.kept = kernels::device_pointer(value.tensor.const_data_ptr());
    cuMemcpyDtoDAsync(address(copy), value.kept, 1, side_);
    EXPECT(first_byte(copy) == value.byte);
  }

  std::mt19937 random_;
  std::vector<Value> values_;
  const CUstream side_ = make_pooled_stream();
};

void random_programs() {
  start(36 * MiB);
  for (unsigned seed = 0; seed < 8; ++seed) {
    const uint64_t before = moves().fetched;
    RandomProgram(seed).run(seed % 4 != 0);
    EXPECT(moves().fetched > before + 32 * MiB);
    metalheap::cuda::check(mh_validate(heaps[0]));
  }
}

void paging_threads() {
  start(48 * MiB);
  const auto shared = values(16, 2 * MiB);
  std::vector<Value> all[3];
  std::vector<std::jthread> workers;
  for (std::vector<Value>& own : all) {
    workers.emplace_back([&] {
      use_gpu(0);
      own = values(8, 2 * MiB);
      for (size_t turn = 0; turn < 100; ++turn) own[turn % 8].copy(shared[turn % 16]);
    });
  }
  workers.clear();
  // A check peeks at an address, which only holds while no other thread can move the tensor.
  for (const Value& value : all | std::views::join) value.check();
  EXPECT(moves().fetched > 0);
}

void clean_weights_are_written_once() {
  start(128 * MiB);
  const auto weights = values(48, 4 * MiB);
  for (int step = 0; step < 5; ++step) read_all(weights);
  const mh_pager_stats before = moves();
  read_all(weights);
  EXPECT(moves().written == before.written &&
         moves().reached_offloaded == before.reached_offloaded);
  // Evicting the least recently used would fetch all 192 MiB.
  EXPECT(moves().fetched - before.fetched <= 104 * MiB && moves().period == 48 * 3);
  const mh_stats stats = metalheap::cuda::read(mh_peek_stats, heaps[0]);
  EXPECT(stats.held - stats.spilled <= 128 * MiB);
  for (const Value& weight : weights) weight.check();
}

void scattered_room_is_cleared() {
  start(512 * MiB);
  auto kept = values(70, 8 * MiB);
  kept.erase(kept.begin(), kept.begin() + 10);
  std::erase_if(kept, [](const Value& value) { return value.byte % 2 == 0; });
  const long mappings = standin_calls("cuMemMap");
  const Value large(200 * MiB, 99);
  EXPECT(!is_offloaded(large.tensor) && standin_calls("cuMemMap") - mappings < 8);
  for (const Value& value : kept) value.check();
}

void inputs_beyond_the_limit() {
  start(16 * MiB);
  Value source(24 * MiB, 7), target(24 * MiB, 0);
  target.copy(source);
  target.check();
  EXPECT(moves().reached_offloaded > 0);
}

void no_room_on_the_host() {
  start(32 * MiB);
  mh_settings settings{};
  settings.struct_size = sizeof settings;
  settings.spill_limit = 32 * MiB;
  mh_change_settings(heaps[0], &settings, MH_SETTING_SPILL_LIMIT);
  std::vector<Value> kept;
  EXPECT(fails_with<c10::OutOfMemoryError>("spill_limit", [&] {
    while (true) kept.emplace_back(4 * MiB, kept.size());
  }));
  EXPECT(kept.size() == 16);
  kept.erase(kept.begin() + 12, kept.end());
  read_all(kept);
  for (const Value& value : kept) value.check();
}

void a_capture_pins() {
  start(32 * MiB);
  auto weights = values(12, 4 * MiB);
  capture([&] { weights.back().tensor.fill_(1); });
  weights.back().kept = peek_address(weights.back().tensor);
  for (int step = 0; step < 3; ++step) read_all(weights);
  for (const Value& weight : weights) weight.check();
}

void a_foreign_capture_of_its_own_stream_pins() {
  start(32 * MiB);
  current_stream = make_pooled_stream();
  auto weights = values(12, 4 * MiB);
  CUgraph graph;
  cuStreamBeginCapture(current_stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  for (Value* weight : {&weights.front(), &weights.back()}) {
    weight->tensor.fill_(1);
    weight->kept = peek_address(weight->tensor);
  }
  tensor(8 * MiB);
  cuStreamEndCapture(current_stream, &graph);
  for (int step = 0; step < 3; ++step) read_all(weights);
  cuCtxSynchronize();
  for (const Value& weight : weights) weight.check();
}

// The stand-in aborts if the host waits for any of it. A flush gives up.
void work_behind_a_gate_that_the_host_opens() {
  start(32 * MiB);
  static cuuint32_t gate = 0;
  cuStreamWaitValue32(nullptr, reinterpret_cast<CUdeviceptr>(&gate), 1, CU_STREAM_WAIT_VALUE_EQ);
  tensor(8 * MiB);
  auto weights = values(12, 4 * MiB);
  for (int step = 0; step < 3; ++step) read_all(weights);
  for (Value& weight : weights) weight.kept = kernels::device_pointer(weight.tensor.data_ptr());
  gate = 1;
  EXPECT(moves().fetched > 0);
  for (const Value& weight : weights) weight.check();
}

// On stock, nothing writes a freed block before the next kernel on its stream.
void a_fetch_spares_what_another_stream_still_reads() {
  start(32 * MiB);
  const CUstream side = make_pooled_stream();
  auto weights = values(12, 4 * MiB);
  current_stream = side;
  Value copy(4 * MiB, 0);
  current_stream = nullptr;
  std::optional<Value> batch(std::in_place, 4 * MiB, 99);
  cuCtxSynchronize();
  current_stream = side;
  copy.tensor.add_(batch->tensor);
  copy.byte = batch->byte;
  current_stream = nullptr;
  batch.reset();
  for (const Value& weight : weights) weight.tensor.const_data_ptr();
  cuStreamSynchronize(nullptr);
  cuCtxSynchronize();
  copy.check();
}

void the_reasons_to_stay_are_counted() {
  start(32 * MiB);
  const auto weights = values(12, 4 * MiB);
  keep_in_custom_operator(weights[0].tensor);
  weights[1].tensor.data_ptr();
  weights[2].tensor.data_ptr();
  std::map<std::string, uint64_t> pins;
  const auto visit = [](void* all, const char* reason, uint64_t bytes) {
    (*static_cast<decltype(pins)*>(all))[reason] = bytes;
  };
  mh_pager_walk_pins(heaps[0], visit, &pins);
  EXPECT(pins.size() == 2 && pins["used by custom::keep_address"] == 4 * MiB);
}

void switched_off() {
  start(32 * MiB);
  auto weights = values(12, 4 * MiB);
  read_all(weights);
  metalheap_set_foresight(false);
  for (Value& weight : weights) weight.kept = peek_address(weight.tensor);
  metalheap_set_foresight(true);
  for (int step = 0; step < 3; ++step) read_all(weights);
  for (const Value& weight : weights) weight.check();
}

void observing_stops_and_starts() {
  start(128 * MiB);
  Value small(512, 0);
  for (int turn = 0; turn < 5000; ++turn) small.fill(1);
  EXPECT(!at::hasCallbacks() || !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION));
  const auto weights = values(48, 4 * MiB);
  for (int step = 0; step < 3; ++step) read_all(weights);
  EXPECT(moves().fetched > 0);
  for (const Value& weight : weights) weight.check();
}

void an_address_comes_from_the_gpu() {
  start(32 * MiB);
  const auto weights = values(12, 4 * MiB);
  const at::Tensor& first = weights.front().tensor;
  EXPECT(is_offloaded(first));
  first.const_data_ptr();
  EXPECT(!is_offloaded(first));
}

void a_child_leaves_it_alone() {
  start(32 * MiB);
  auto weights = values(12, 4 * MiB);
  const pid_t child = fork();
  if (child == 0) {
    at::empty(8).fill_(1);
    weights.front().tensor.mutable_data_ptr();
    weights.clear();
    _exit(0);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

}  // namespace
