// Tells an adapter before and after each call of some of torch's built-in functions. It is part of
// the Python module.
//
// torch keeps references to them in many places, so each keeps its object and gets another C
// function.
#include <array>
#include <utility>

#include "../../python/allocator.h"

namespace py = pybind11;

namespace metalheap {
namespace {

constexpr size_t kMostSetters = 48;

// Every calling convention of Python's passes at most this much, all in registers.
using AnyFunction = PyObject* (*)(void*, void*, void*, void*);

struct Setter {
  PyMethodDef definition;
  AnyFunction original;
};

std::array<Setter, kMostSetters> setters;
size_t setter_count = 0;
// The adapter's metalheap_pause_recomputing and metalheap_resume_recomputing.
const char* (*before_setter)() = nullptr;
void (*after_setter)() = nullptr;

template <size_t kIndex>
PyObject* call_setter(void* self, void* first, void* second, void* third) {
  const auto after = after_setter;
  const char* failure = before_setter();
  PyObject* result = failure ? PyErr_Format(PyExc_RuntimeError, "%s", failure)
                             : setters[kIndex].original(self, first, second, third);
  after();
  return result;
}

template <size_t... kIndices>
AnyFunction setter_caller(size_t index, std::index_sequence<kIndices...>) {
  return std::array{&call_setter<kIndices>...}[index];
}

// A later call only changes who is told. False, with nothing changed, if any cannot be hooked.
bool hook_setters(const py::list& functions, uintptr_t before, uintptr_t after) {
  const auto is_built_in = [](py::handle function) { return PyCFunction_Check(function.ptr()); };
  if (functions.size() > kMostSetters ||
      !std::all_of(functions.begin(), functions.end(), is_built_in)) {
    return false;
  }
  before_setter = reinterpret_cast<decltype(before_setter)>(before);
  after_setter = reinterpret_cast<decltype(after_setter)>(after);
  if (setter_count > 0) return true;
  for (const py::handle function : functions) {
    PyMethodDef*& definition = reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml;
    const auto caller = setter_caller(setter_count, std::make_index_sequence<kMostSetters>());
    Setter& setter = setters[setter_count++] = {
        *definition,
        reinterpret_cast<AnyFunction>(reinterpret_cast<void (*)()>(definition->ml_meth))};
    setter.definition.ml_meth = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(caller));
    definition = &setter.definition;
  }
  return true;
}

}  // namespace

void bind_setters(py::module_& module) { module.def("hook_setters", &hook_setters); }

}  // namespace metalheap
