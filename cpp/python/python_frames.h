// Reads this thread's Python frames without the GIL.
//
// torch lets go of the GIL around each operator, and may hold locks of its own there, so taking it
// back could deadlock. Nor is it needed: only a thread itself changes its frames, they keep their
// code and arguments alive, and nothing that is read here can change.
#pragma once

#include <Python.h>

#include <string>
#include <string_view>

namespace metalheap::explain {

class PythonFrame {
 public:
  // False on a thread that runs no Python. The interpreter must not be shutting down.
  static PythonFrame innermost();

  explicit operator bool() const { return frame_; }
  const void* identity() const { return frame_; }
  PythonFrame caller() const;
  PyCodeObject* code() const;
  // For PyCode_Addr2Line.
  int offset() const;
  // Null if it is not set.
  PyObject* first_argument() const;

 private:
  explicit PythonFrame(void* frame);

  void* frame_;
};

// The bytes of a str, in whichever width it keeps them.
std::string_view raw_text(PyObject* text);

// Surrogates, which stand for a file name's undecodable bytes, and control characters become '?'.
std::string to_utf8(PyObject* text);

}  // namespace metalheap::explain
