// Python's public calls for frames all count references, so this reads the interpreter's structs.
#include "python_frames.h"

#if PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
#else
#define Py_BUILD_CORE
#if PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE
#endif

namespace metalheap::explain {
namespace {

#if PY_VERSION_HEX < 0x030B0000
using Frame = PyFrameObject;
Frame* top_of(PyThreadState* thread) { return thread->frame; }
Frame* caller_of(Frame* frame) { return frame->f_back; }
PyCodeObject* code_of(Frame* frame) { return frame->f_code; }
int offset_of(Frame* frame) { return frame->f_lasti * sizeof(_Py_CODEUNIT); }
PyObject* first_local_of(Frame* frame) { return frame->f_localsplus[0]; }
bool is_shim(Frame*) { return false; }
#else
using Frame = _PyInterpreterFrame;
Frame* caller_of(Frame* frame) { return frame->previous; }

#if PY_VERSION_HEX < 0x030C0000
int offset_of(Frame* frame) { return _PyInterpreterFrame_LASTI(frame) * sizeof(_Py_CODEUNIT); }
bool is_shim(Frame*) { return false; }
#else
int offset_of(Frame* frame) { return PyUnstable_InterpreterFrame_GetLasti(frame); }
bool is_shim(Frame* frame) { return frame->owner > FRAME_OWNED_BY_FRAME_OBJECT; }
#endif

#if PY_VERSION_HEX < 0x030D0000
Frame* top_of(PyThreadState* thread) { return thread->cframe->current_frame; }
PyCodeObject* code_of(Frame* frame) { return frame->f_code; }
PyObject* first_local_of(Frame* frame) { return frame->localsplus[0]; }
#else
#if PY_VERSION_HEX < 0x030E0000
PyObject* object_in(PyObject* slot) { return slot; }
#else
PyObject* object_in(_PyStackRef slot) { return reinterpret_cast<PyObject*>(slot.bits & ~3ul); }
#endif
Frame* top_of(PyThreadState* thread) { return thread->current_frame; }
PyCodeObject* code_of(Frame* frame) {
  return reinterpret_cast<PyCodeObject*>(object_in(frame->f_executable));
}
PyObject* first_local_of(Frame* frame) { return object_in(frame->localsplus[0]); }
#endif
#endif

Frame* as_frame(void* frame) { return static_cast<Frame*>(frame); }

}  // namespace

PythonFrame::PythonFrame(void* frame) : frame_(frame) {
  while (frame_ && (is_shim(as_frame(frame_)) || !PyCode_Check(code()))) {
    frame_ = caller_of(as_frame(frame_));
  }
}

PythonFrame PythonFrame::innermost() {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  return PythonFrame(thread ? top_of(thread) : nullptr);
}

PythonFrame PythonFrame::caller() const { return PythonFrame(caller_of(as_frame(frame_))); }
PyCodeObject* PythonFrame::code() const { return code_of(as_frame(frame_)); }
int PythonFrame::offset() const { return offset_of(as_frame(frame_)); }

PyObject* PythonFrame::first_argument() const {
  PyObject* local = code()->co_argcount > 0 ? first_local_of(as_frame(frame_)) : nullptr;
  return local && PyCell_Check(local) ? PyCell_GET(local) : local;
}

std::string_view raw_text(PyObject* text) {
  const size_t size = PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text);
  return {static_cast<const char*>(PyUnicode_DATA(text)), size};
}

// PyUnicode_AsUTF8 would store its result in the object.
std::string to_utf8(PyObject* text) {
  std::string result;
  for (Py_ssize_t index = 0; index < PyUnicode_GET_LENGTH(text); ++index) {
    Py_UCS4 point = PyUnicode_READ_CHAR(text, index);
    if (point < ' ' || Py_UNICODE_IS_SURROGATE(point)) point = '?';
    const int tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    result += static_cast<char>((tail ? 0xFF80 >> tail : 0) | point >> 6 * tail);
    for (int left = tail; left-- > 0;) result += static_cast<char>(0x80 | (point >> 6 * left & 63));
  }
  return result;
}

}  // namespace metalheap::explain
