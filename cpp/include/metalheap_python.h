/* What the Python module and an adapter pass each other. It is not public, and may change. */
#ifndef METALHEAP_PYTHON_H
#define METALHEAP_PYTHON_H

#include <stddef.h>

/* Tells this thread's innermost Python frame from those that called it. NULL if it has none. With
 * `place`, it also gives "file:function", which lasts until the thread asks again. */
typedef const void* (*mh_python_frame)(const char** place);

/* A call from Python that borrows tensors. Each tensor is a TensorImpl. */
typedef struct mh_loan {
  const void* schema; /* From metalheap_loan_schema. */
  void* const* read;
  size_t read_count;
  void* const* written;
  size_t written_count;
  /* Returns the tensor that it made, or NULL. */
  void* (*run)(void* context);
  void* context;
} mh_loan;

#endif
