// Says what the real observer and table make of operators.
#include <ATen/core/dispatch/Dispatcher.h>

#include <set>

#include "operators/tensors.h"

namespace {

using namespace metalheap;

std::set<c10::StorageImpl*> taken_as_written;
std::string names_heard;

struct Probe {
  static constexpr bool kNeedsTensors = true;

  static void begin(const observer::Operator& call) {
    begin_inner(call);
    const auto inputs = call.inputs();
    for (size_t argument = 0; argument < inputs.size(); ++argument) {
      if (!operators::write_flags(operators::traits_of(call), argument)) continue;
      operators::for_each_tensor(inputs[argument], [](const at::TensorBase& tensor) {
        taken_as_written.insert(
            tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl());
      });
    }
  }

  static void end(const observer::Operator&) {}
  static void begin_inner(const observer::Operator& call) {
    names_heard += std::string(call.name()) + " ";
  }
  static void end_inner(const observer::Operator&) {}
};

}  // namespace

METALHEAP_EXPORT bool is_listed(const char* name, const char* overload) {
  const auto handle = c10::Dispatcher::singleton().findSchema({name, overload});
  return handle && operators::traits_of(handle->schema()).kind != operators::Kind::kUnlisted;
}

METALHEAP_EXPORT bool repeats(const char* name, const char* overload) {
  const auto handle = c10::Dispatcher::singleton().findSchema({name, overload});
  return handle && operators::traits_of(handle->schema()).repeats;
}

METALHEAP_EXPORT const char* table() {
  static std::string names(operators::kBatchNorms);
  for (const auto& [kind, row] : operators::kTable) names += row;
  return names.c_str();
}

METALHEAP_EXPORT void set_listening(bool is_wanted) {
  if (is_wanted) taken_as_written.clear(), names_heard.clear();
  observer::Observer<Probe>::listen(is_wanted);
}

METALHEAP_EXPORT const char* heard() { return names_heard.c_str(); }

METALHEAP_EXPORT bool is_taken_as_written(c10::StorageImpl* storage) {
  return taken_as_written.count(storage);
}
