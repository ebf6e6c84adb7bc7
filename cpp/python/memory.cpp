// A block that lives as long as anything refers to it, and the ways to view its bytes.
#include <dlpack/dlpack.h>

#include <utility>

#include "allocator.h"

namespace py = pybind11;

namespace metalheap {
namespace {

class Memory {
 public:
  Memory(std::shared_ptr<NativeAllocator> allocator, size_t size)
      : allocator_(std::move(allocator)), address_(allocator_->allocate(size, 0, 0)), size_(size) {
    mh_block block{};
    block.struct_size = sizeof block;
    if (address_ && mh_get_block(allocator_->get(), address_, &block) == MH_OK) {
      contents_ = block.contents;
    }
  }
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() { (is_in_flight_ ? mh_complete : mh_free)(allocator_->get(), address_); }

  void put_in_flight() {
    check(mh_free_later(allocator_->get(), address_));
    is_in_flight_ = true;
  }

  void record_every_stream() {
    check(mh_record_stream(allocator_->get(), address_, MH_EVERY_STREAM));
  }

  uintptr_t address() const { return reinterpret_cast<uintptr_t>(address_); }
  size_t size() const { return size_; }

  py::buffer_info view() const {
    static uint8_t nothing;
    if (size_ && !contents_) throw py::buffer_error("the CPU cannot see this device's memory");
    return {size_ ? static_cast<uint8_t*>(contents_) : &nothing, static_cast<py::ssize_t>(size_)};
  }

 private:
  std::shared_ptr<NativeAllocator> allocator_;
  void* address_;
  size_t size_;
  void* contents_ = nullptr;
  bool is_in_flight_ = false;
};

// The base of metalheap.Buffer. A view of one belongs to its Memory, and so outlives its free().
struct Viewable {};

int lend_memory(PyObject* self, Py_buffer* view, int flags) {
  view->obj = nullptr;
  // numpy.ndarray(buffer=...) asks in this way, and then holds on to `self` instead of the view.
  const bool keeps_only_self = (flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS;
  PyObject* memory = PyObject_CallMethod(self, "_lend", "i", keeps_only_self);
  if (!memory) return -1;
  const int result = PyObject_GetBuffer(memory, view, flags);
  Py_DECREF(memory);
  return result;
}

void make_viewable(PyHeapTypeObject* type) {
  type->as_buffer.bf_getbuffer = lend_memory;
  // Never called, but numpy.frombuffer keeps its view only if the type has one.
  type->as_buffer.bf_releasebuffer = [](PyObject*, Py_buffer*) {};
  type->ht_type.tp_as_buffer = &type->as_buffer;
}

// What a DLPack tensor of a Memory's bytes points to, and keeps alive.
struct Export {
  py::object owner;
  int64_t length;
  DLManagedTensor managed{};
};

void release(DLManagedTensor* managed) {
  // A consumer may call this from any thread, and after Python has gone.
  if (!Py_IsInitialized()) return;
  py::gil_scoped_acquire gil;
  delete static_cast<Export*>(managed->manager_ctx);
}

py::object to_dlpack(const py::object& owner, int32_t device_type, int32_t device_id) {
  const Memory& memory = owner.cast<const Memory&>();
  auto* exported = new Export{owner, static_cast<int64_t>(memory.size())};
  exported->managed = {.dl_tensor = {.data = reinterpret_cast<void*>(memory.address()),
                                     .device = {static_cast<DLDeviceType>(device_type), device_id},
                                     .ndim = 1,
                                     .dtype = {.code = kDLUInt, .bits = 8, .lanes = 1},
                                     .shape = &exported->length,
                                     .strides = nullptr,
                                     .byte_offset = 0},
                       .manager_ctx = exported,
                       .deleter = release};
  // A consumer renames the capsule when it takes the tensor over.
  return py::capsule(&exported->managed, "dltensor", [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, "dltensor")) return;
    release(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, "dltensor")));
  });
}

}  // namespace

void bind_memory(py::module_& module) {
  module.attr("DLPACK_CPU") = static_cast<int>(kDLCPU);
  module.attr("DLPACK_CUDA") = static_cast<int>(kDLCUDA);
  py::class_<Memory>(module, "Memory", py::buffer_protocol())
      .def(py::init<std::shared_ptr<NativeAllocator>, size_t>())
      .def_buffer(&Memory::view)
      .def_property_readonly("address", &Memory::address)
      .def("put_in_flight", &Memory::put_in_flight)
      .def("record_every_stream", &Memory::record_every_stream)
      .def("to_dlpack", &to_dlpack);
  py::class_<Viewable>(module, "Viewable", py::custom_type_setup(make_viewable)).def(py::init());
}

}  // namespace metalheap
