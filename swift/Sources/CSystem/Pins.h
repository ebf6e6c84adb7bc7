/* Whether a device may hold pages of this process. */
#ifndef METALHEAP_PINS_H
#define METALHEAP_PINS_H

#ifdef __linux__

#include <dlfcn.h>
#include <stdbool.h>

/* Neither loads the driver nor starts it. */
static inline bool sys_is_cuda_started(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  if (!driver) return false;
  int (*count_devices)(int*) = (int (*)(int*))dlsym(driver, "cuDeviceGetCount");
  int count;
  const bool is_started = !count_devices || count_devices(&count) == 0;
  dlclose(driver);
  return is_started;
}

#endif

#endif
