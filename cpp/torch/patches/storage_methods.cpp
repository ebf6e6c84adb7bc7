// Tells a listener before a method of torch's storages can get at an address. It is part of the
// Python module.
//
// torch.compile knows some of these methods by their identity, and would trace a wrapper in Python.
// So each keeps its object, and gets another C function.
#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "../../python/allocator.h"
#include "../../python/python_frames.h"

namespace py = pybind11;

namespace metalheap {
namespace {

constexpr size_t kMostHooks = 48;

struct Hook {
  PyMethodDef definition;
  PyCFunction original;
};

// The adapter's metalheap_note_storage_method.
using StorageListener = bool (*)(void* storage, bool only_compares);

StorageListener storage_listener = nullptr;
PyTypeObject* storage_type = nullptr;
std::array<Hook, kMostHooks> hooks;
binaryfunc original_subscript = nullptr;

// The attribute `_cdata`.
void* payload(PyObject* object) { return *reinterpret_cast<void**>(object + 1); }

// Those that save a model use each storage's address only as a key, to find those that share one.
bool is_saving() {
  // The file's ending, the function, and its caller if it has other uses too.
  static constexpr std::array<std::string_view, 3> kSavers[] = {
      {"/torch/serialization.py", "persistent_id", ""},
      {"/safetensors/torch.py", "storage_ptr", "_find_shared_tensors"},
      {"/safetensors/torch.py", "storage_ptr", "id_tensor_storage"},
      {"/huggingface_hub/serialization/_torch.py", "storage_ptr", "get_torch_storage_id"},
      {"/accelerate/utils/modeling.py", "id_tensor_storage", ""}};
  using explain::PythonFrame, explain::to_utf8;
  const PythonFrame frame = PythonFrame::innermost();
  if (!frame || !frame.caller()) return false;
  const std::string file = to_utf8(frame.code()->co_filename),
                    name = to_utf8(frame.code()->co_name),
                    caller = to_utf8(frame.caller().code()->co_name);
  return std::ranges::any_of(kSavers, [&](const auto& saver) {
    return file.ends_with(saver[0]) && name == saver[1] && (saver[2].empty() || caller == saver[2]);
  });
}

void announce(PyObject* value) {
  if (value && PyObject_TypeCheck(value, storage_type)) storage_listener(payload(value), false);
}

// The listener throws if it cannot bring a storage's bytes back.
PyObject* as_python_error(const std::exception& error) {
  PyErr_SetString(PyExc_RuntimeError, error.what());
  return nullptr;
}

template <size_t kIndex>
PyObject* intercept(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const Hook& hook = hooks[kIndex];
  try {
    if (hook.definition.ml_name == std::string_view("data_ptr") && is_saving() &&
        storage_listener(payload(self), true)) {
      // No other storage can share its address, so any lasting number of its own will do.
      return PyLong_FromVoidPtr(payload(self));
    }
    announce(self);
    const bool has_tuple = arguments && PyTuple_Check(arguments) && PyTuple_GET_SIZE(arguments) > 0;
    announce(has_tuple ? PyTuple_GET_ITEM(arguments, 0) : arguments);
  } catch (const std::exception& error) {
    return as_python_error(error);
  }
  if (!(hook.definition.ml_flags & METH_KEYWORDS)) return hook.original(self, arguments);
  return reinterpret_cast<PyCFunctionWithKeywords>(reinterpret_cast<void (*)()>(hook.original))(
      self, arguments, keywords);
}

template <size_t kIndex>
PyObject* intercept_without_keywords(PyObject* self, PyObject* arguments) {
  return intercept<kIndex>(self, arguments, nullptr);
}

template <size_t... kIndices>
PyCFunction interceptor(size_t index, bool has_keywords, std::index_sequence<kIndices...>) {
  const std::array with{reinterpret_cast<void (*)()>(&intercept<kIndices>)...};
  const std::array without{&intercept_without_keywords<kIndices>...};
  return has_keywords ? reinterpret_cast<PyCFunction>(with[index]) : without[index];
}

// A slice is a storage around the same address.
PyObject* intercept_subscript(PyObject* self, PyObject* index) {
  try {
    if (PySlice_Check(index)) announce(self);
  } catch (const std::exception& error) {
    return as_python_error(error);
  }
  return original_subscript(self, index);
}

PyMethodDef*& definition_of(py::handle method) {
  return reinterpret_cast<PyMethodDescrObject*>(method.ptr())->d_method;
}

// Changes nothing, and returns false, unless storages are laid out as the example shows. A later
// call only changes who is told.
bool hook_storage_methods(uintptr_t listener, py::object storage, const py::list& methods,
                          py::handle subscript) {
  const auto is_hookable = [](py::handle method) {
    return Py_IS_TYPE(method.ptr(), &PyMethodDescr_Type) &&
           !(definition_of(method)->ml_flags & METH_FASTCALL);
  };
  if (methods.size() > kMostHooks || !std::all_of(methods.begin(), methods.end(), is_hookable) ||
      !Py_IS_TYPE(subscript.ptr(), &PyWrapperDescr_Type) ||
      reinterpret_cast<uintptr_t>(payload(storage.ptr())) !=
          storage.attr("_cdata").cast<uintptr_t>()) {
    return false;
  }
  if (std::exchange(storage_listener, reinterpret_cast<StorageListener>(listener))) return true;
  storage_type = Py_TYPE(storage.ptr());
  for (size_t index = 0; index < methods.size(); ++index) {
    PyMethodDef*& definition = definition_of(methods[index]);
    Hook& hook = hooks[index] = {*definition, definition->ml_meth};
    hook.definition.ml_meth = interceptor(index, definition->ml_flags & METH_KEYWORDS,
                                          std::make_index_sequence<kMostHooks>());
    definition = &hook.definition;
  }
  void*& wrapped = reinterpret_cast<PyWrapperDescrObject*>(subscript.ptr())->d_wrapped;
  original_subscript = reinterpret_cast<binaryfunc>(
      std::exchange(wrapped, reinterpret_cast<void*>(&intercept_subscript)));
  return true;
}

}  // namespace

void bind_storage_methods(py::module_& module) {
  module.def("hook_storage_methods", &hook_storage_methods);
}

}  // namespace metalheap
