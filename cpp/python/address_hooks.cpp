// Tells a listener before one of torch's functions gives Python a tensor's address.
//
// A wrapper in Python would be another object, and torch.compile and __torch_function__ know these
// functions by their identity. So each keeps its object, and gets another C function.
#include <array>
#include <string_view>
#include <utility>

#include "allocator.h"

namespace py = pybind11;

namespace metalheap {
namespace {

constexpr size_t kMostHooks = 12;

struct Hook {
  PyMethodDef definition;
  PyCFunction original;
};

// The adapter's. It takes a tensor's or a storage's `_cdata`, and says whether it is still movable.
using AddressListener = bool (*)(void* tensor, void* storage, bool only_compares);

AddressListener address_listener = nullptr;
PyTypeObject *tensor_type = nullptr, *storage_type = nullptr;
std::array<Hook, kMostHooks> hooks;
size_t hook_count = 0;

// The attribute `_cdata`, without the __torch_function__ that reading it would run.
void* payload(PyObject* object) { return *reinterpret_cast<void**>(object + 1); }

// torch.save uses each storage's address only as a key, to find those that share one.
bool is_saving() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (!frame) return false;
  const auto code =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  const auto ends_with = [](PyObject* text, const char* ending) {
    return PyUnicode_Tailmatch(text, py::str(ending).ptr(), 0, PY_SSIZE_T_MAX, 1) == 1;
  };
  const auto* fields = reinterpret_cast<PyCodeObject*>(code.ptr());
  return PyUnicode_CompareWithASCIIString(fields->co_name, "persistent_id") == 0 &&
         ends_with(fields->co_filename, "torch/serialization.py");
}

void announce(PyObject* value) {
  if (!value) return;
  if (PyObject_TypeCheck(value, tensor_type)) {
    address_listener(payload(value), nullptr, false);
  } else if (PyObject_TypeCheck(value, storage_type)) {
    address_listener(nullptr, payload(value), false);
  } else if (PyTuple_Check(value) && PyTuple_GET_SIZE(value) > 0) {
    announce(PyTuple_GET_ITEM(value, 0));
  }
}

template <size_t kIndex>
PyObject* intercept(PyObject* self, PyObject* arguments, PyObject* keywords) {
  const Hook& hook = hooks[kIndex];
  if (self && PyObject_TypeCheck(self, storage_type) &&
      hook.definition.ml_name == std::string_view("data_ptr") && is_saving() &&
      address_listener(nullptr, payload(self), true)) {
    // No other storage can share a movable one's address, so any lasting number of its own will do.
    return PyLong_FromVoidPtr(payload(self));
  }
  announce(self);
  announce(arguments);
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

PyMethodDef** definition_of(py::handle function) {
  PyObject* object = function.ptr();
  if (PyCFunction_Check(object)) return &reinterpret_cast<PyCFunctionObject*>(object)->m_ml;
  if (!Py_IS_TYPE(object, &PyMethodDescr_Type)) return nullptr;
  return &reinterpret_cast<PyMethodDescrObject*>(object)->d_method;
}

// Changes nothing, and returns false, unless torch's objects are laid out as the examples show.
bool hook_addresses(uintptr_t listener, py::object tensor, py::object storage,
                    const py::list& functions) {
  for (const py::object& example : {tensor, storage}) {
    if (reinterpret_cast<uintptr_t>(payload(example.ptr())) !=
        example.attr("_cdata").cast<uintptr_t>())
      return false;
  }
  if (hook_count + functions.size() > kMostHooks) return false;
  for (py::handle function : functions) {
    PyMethodDef** definition = definition_of(function);
    if (!definition || (*definition)->ml_flags & METH_FASTCALL) return false;
  }
  address_listener = reinterpret_cast<AddressListener>(listener);
  tensor_type = Py_TYPE(tensor.ptr());
  storage_type = Py_TYPE(storage.ptr());
  for (py::handle function : functions) {
    PyMethodDef*& definition = *definition_of(function);
    Hook& hook = hooks[hook_count] = {*definition, definition->ml_meth};
    hook.definition.ml_meth = interceptor(hook_count++, definition->ml_flags & METH_KEYWORDS,
                                          std::make_index_sequence<kMostHooks>());
    definition = &hook.definition;
  }
  return true;
}

}  // namespace

void bind_address_hooks(py::module_& module) { module.def("hook_addresses", &hook_addresses); }

}  // namespace metalheap
