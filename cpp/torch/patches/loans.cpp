// Wraps a function so that each call borrows its tensors, and tells an adapter which Python code is
// running. It is part of the Python module.
//
// torch.compile would trace a wrapper in Python.
#include <pybind11/stl.h>

#include <optional>
#include <vector>

#include "../../python/allocator.h"
#include "../../python/python_frames.h"
#include "metalheap_python.h"

namespace py = pybind11;

namespace metalheap {
namespace {

const void* find_python_frame(const char** place) {
  using explain::PythonFrame;
  if (place) *place = "";
  if (!Py_IsInitialized()) return nullptr;
  const PythonFrame frame = PythonFrame::innermost();
  if (!frame || !place) return frame.identity();
  // No string, since operators may run after the thread's own objects have been destroyed.
  static thread_local char text[1024];
  const auto copy = [](PyObject* part, char* target, size_t room) {
    if (!PyUnicode_IS_ASCII(part)) return explain::to_utf8(part).copy(target, room);
    return explain::raw_text(part).copy(target, room);
  };
  size_t length = copy(frame.code()->co_filename, text, sizeof text - 2);
  text[length++] = ':';
  length += copy(frame.code()->co_name, text + length, sizeof text - 1 - length);
  text[length] = 0;
  *place = text;
  return frame.identity();
}

// The attribute `_cdata`.
void* inner_of(py::handle tensor) { return *reinterpret_cast<void**>(tensor.ptr() + 1); }

struct Lender {
  // The adapter's metalheap_lend.
  void (*lend)(const mh_loan*);
  const void* schema;
  PyTypeObject* tensor_type;
  py::object function;
  // For a method. Given its object: the places and names of the arguments that it only reads.
  std::optional<py::object> reads;
  // Given its object and its result: whether it kept an address after all.
  std::optional<py::object> keeps;

  py::object operator()(const py::args& arguments, const py::kwargs& keywords) const {
    // That stream need not be the current one.
    if (keywords.contains("stream") && py::bool_(keywords["stream"])) {
      return function(*arguments, **keywords);
    }
    Call call{*this, arguments, keywords};
    const py::object only_read = reads ? (*reads)(arguments[0]) : py::tuple();
    std::vector<void*> read, written;
    call.for_each_tensor([&](py::handle key, py::handle tensor) {
      (PySequence_Contains(only_read.ptr(), key.ptr()) == 1 ? read : written)
          .push_back(inner_of(tensor));
    });
    const mh_loan loan{schema,         read.data(), read.size(), written.data(),
                       written.size(), &Call::run,  &call};
    lend(&loan);
    return std::move(call.result);
  }

  struct Call {
    const Lender& lender;
    const py::args& arguments;
    const py::kwargs& keywords;
    py::object result = {};

    static void* run(void* context) {
      Call& call = *static_cast<Call*>(context);
      const Lender& lender = call.lender;
      try {
        call.result = py::reinterpret_steal<py::object>(
            PyObject_Call(lender.function.ptr(), call.arguments.ptr(), call.keywords.ptr()));
        if (!call.result) throw py::error_already_set();
        if (lender.keeps && py::bool_((*lender.keeps)(call.arguments[0], call.result))) call.pin();
      } catch (const py::error_already_set& error) {
        // Ctrl-C may have come after the launch.
        if (lender.keeps && (call.result || !error.matches(PyExc_Exception))) call.pin();
        throw;
      }
      return lender.is_tensor(call.result) ? inner_of(call.result) : nullptr;
    }

    // No loan covers a storage's methods.
    void pin() const {
      for_each_tensor([](py::handle, py::handle tensor) {
        tensor.attr("untyped_storage")().attr("data_ptr")();
      });
    }

    // With each comes its argument's place or name.
    template <typename Visit>
    void for_each_tensor(const Visit& visit) const {
      int place = 0;
      for (const py::handle value : arguments) search(py::int_(place++), value, visit);
      for (const auto [name, value] : keywords) search(name, value, visit);
    }

    template <typename Visit>
    void search(py::handle key, py::handle value, const Visit& visit, int depth = 0) const {
      if (lender.is_tensor(value)) return visit(key, value);
      if (PyLong_Check(value.ptr()) || depth == kDeepest) return;
      if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) {
        for (const py::handle each : value) search(key, each, visit, depth + 1);
      } else if (Py_TYPE(value.ptr())->tp_name == std::string_view("TensorWrapper")) {
        // Triton's `reinterpret` makes one.
        search(key, py::getattr(value, "base", py::none()), visit, depth + 1);
      }
    }

    // A list may hold itself.
    static constexpr int kDeepest = 4;
  };

  bool is_tensor(py::handle value) const { return PyObject_TypeCheck(value.ptr(), tensor_type); }
};

// Returns the function as it is, unless tensors are laid out as the example shows.
py::object lending(uintptr_t lend, uintptr_t schema, py::handle example, py::object function,
                   std::optional<py::object> reads, std::optional<py::object> keeps) {
  if (reinterpret_cast<uintptr_t>(inner_of(example)) != example.attr("_cdata").cast<uintptr_t>()) {
    return function;
  }
  const Lender lender{reinterpret_cast<decltype(Lender::lend)>(lend),
                      reinterpret_cast<const void*>(schema),
                      Py_TYPE(example.ptr()),
                      function,
                      reads,
                      keeps};
  const std::string name = py::str(function.attr("__name__"));
  const py::cpp_function wrapper(lender, py::name(name.c_str()));
  return reads ? py::reinterpret_steal<py::object>(PyInstanceMethod_New(wrapper.ptr()))
               : py::object(wrapper);
}

}  // namespace

void bind_loans(py::module_& module) {
  module.def("lending", &lending);
  module.attr("FIND_PYTHON_FRAME") = reinterpret_cast<uintptr_t>(&find_python_frame);
}

}  // namespace metalheap
