// Native code that keeps a tensor's address. It is built as a pybind11 module, as one that unpacks
// tensors by itself, and as a plain library.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>

namespace {

[[maybe_unused]] uintptr_t address_by(int way, const at::Tensor& tensor) {
  const auto number = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
  if (way == 0) return number(tensor.const_data_ptr());
  if (way == 1) return number(tensor.const_data_ptr<float>());
  if (way == 2) return number(tensor.data_ptr());
  if (way == 3) return number(tensor.mutable_data_ptr<float>());
  if (way == 4) return number(tensor.storage().data());
  // No accessor of the tensor's is called.
  return number(tensor.unsafeGetTensorImpl()->unsafe_storage().data());
}

}  // namespace

#if defined(PYBIND)
#include <torch/csrc/utils/pybind.h>

PYBIND11_MODULE(with_pybind, module) {
  module.def("address", &address_by);
  module.def("doubled", [](int way, const at::Tensor& tensor) {
    const at::Tensor result = tensor.mul(2);
    return std::pair(result, address_by(way, result));
  });
  module.def("double_in_parallel", [](const std::vector<at::Tensor>& tensors) {
    at::parallel_for(0, tensors.size(), 1, [&](int64_t first, int64_t end) {
      for (int64_t index = first; index < end; ++index) tensors[index].mul_(2);
    });
  });
}

#elif defined(UNPACKING)
#include <torch/csrc/autograd/python_variable.h>

extern "C" PyObject* PyInit_unpacking() {
  static PyMethodDef methods[] = {
      {"address",
       [](PyObject*, PyObject* tensor) {
         if (!THPVariable_Check(tensor)) return PyLong_FromLong(0);
         return PyLong_FromSize_t(address_by(5, THPVariable_Unpack(tensor)));
       },
       METH_O, nullptr},
      {}};
  static PyModuleDef module{
      PyModuleDef_HEAD_INIT, "unpacking", nullptr, -1, methods, {}, {}, {}, {}};
  return PyModule_Create(&module);
}

#else
// For a Python tensor's `_cdata`.
extern "C" uintptr_t address(int way, c10::TensorImpl* tensor) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return address_by(way, at::Tensor(Pointer::reclaim_copy(tensor)));
}
#endif
