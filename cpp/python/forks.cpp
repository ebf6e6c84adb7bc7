#include "forks.h"

#include <pybind11/pybind11.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "metalheap.h"

namespace metalheap {
namespace {

// A fork handler cannot stop a fork, but an audit hook can.
int audit_fork(const char* event, PyObject*, void*) {
  if (std::strcmp(event, "os.fork") != 0 && std::strcmp(event, "os.forkpty") != 0) return 0;
  if (mh_prepare_to_fork() == MH_OK) return 0;
  // As fork itself fails for lack of memory.
  if (PyObject* arguments =
          Py_BuildValue("iN", ENOMEM, PyUnicode_FromFormat("metalheap: %s", mh_last_error()))) {
    PyErr_SetObject(PyExc_OSError, arguments);
    Py_DECREF(arguments);
  }
  return -1;
}

}  // namespace

void refuse_forks_without_room() {
  static bool is_hooked = false;
  // Where another hook forbids this one, such a child stops by itself.
  if (!std::exchange(is_hooked, true) && PySys_AddAuditHook(audit_fork, nullptr) != 0) {
    PyErr_Clear();
  }
}

}  // namespace metalheap
