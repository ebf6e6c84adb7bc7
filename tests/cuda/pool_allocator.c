/* An allocator for torch.cuda.MemPool. The test points it at the driver's functions, or NCCL's. */
#include <stddef.h>

int (*take)(void** address, size_t size);
int (*give)(void* address);
size_t bytes_out;

void* pool_allocate(size_t size, int device, void* stream) {
  void* address = NULL;
  if (take(&address, size) == 0) bytes_out += size;
  return (void)device, (void)stream, address;
}

void pool_free(void* address, size_t size, int device, void* stream) {
  if (give(address) == 0) bytes_out -= size;
  (void)device, (void)stream;
}
