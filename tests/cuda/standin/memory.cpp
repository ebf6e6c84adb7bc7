// The stand-in driver's devices, contexts and virtual memory.
#include <fcntl.h>

#include "state.h"

namespace {

size_t gpu_size() { return static_cast<size_t>(setting("STANDIN_MEBIBYTES", 4096)) << 20; }

constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
               kFabric = CU_MEM_HANDLE_TYPE_FABRIC;

bool is_on_host(const CUmemAllocationProp* properties) {
  return properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ||
         properties->location.type == CU_MEM_LOCATION_TYPE_HOST;
}

Page* known(CUmemGenericAllocationHandle handle) {
  auto* page = reinterpret_cast<Page*>(handle);
  require(state.handles.count(page), "used an unknown page");
  return page;
}

CUresult hand_out(Page* page, CUmemGenericAllocationHandle* handle) {
  state.handles.insert(page);
  *handle = reinterpret_cast<CUmemGenericAllocationHandle>(page);
  return CUDA_SUCCESS;
}

void check_properties(const CUmemAllocationProp* properties) {
  require(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, "pages must be pinned");
  require(!properties->win32HandleMetaData && properties->allocFlags.compressionType == 0 &&
              properties->allocFlags.usage == 0,
          "unexpected page properties");
  const bool is_host = is_on_host(properties);
  const int handle_types =
      properties->location.type == CU_MEM_LOCATION_TYPE_HOST ? 0 : kFile | (is_host ? 0 : kFabric);
  require(!(properties->requestedHandleTypes & ~handle_types), "bad handle types");
  require(is_host || properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE, "bad location");
  require(
      !is_host || (properties->location.id == 0 && !properties->allocFlags.gpuDirectRDMACapable),
      "bad properties for a host page");
}

// With 0, anywhere.
CUdeviceptr close_to_cpu(CUdeviceptr address, size_t size) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  return reinterpret_cast<CUdeviceptr>(
      mmap(reinterpret_cast<void*>(address), size, PROT_NONE, flags, -1, 0));
}

void drop(Page* page) {
  if (--page->references > 0) return;
  if (page->owner == kAnotherProcess) {
    munmap(page->bytes, kPage);
  } else {
    state.held[page->owner] -= kPage;
    madvise(page->bytes, kPage, MADV_REMOVE);
    state.spare_offsets.push_back(page->bytes - state.bytes);
  }
  delete page;
}

}  // namespace

// ---- Test controls ----

// Calls since the start, to one function or with "" to all.
extern "C" long standin_calls(const char* name) {
  std::lock_guard lock(state.mutex);
  return state.calls[name];
}

// Makes one call to `name` fail, after `skipped` more have succeeded.
extern "C" void standin_fail(const char* name, long skipped) {
  std::lock_guard lock(state.mutex);
  state.failing = name;
  state.failing_call = state.calls[name] + skipped + 1;
}

// While on, cuMemUnmap waits, as it may for a busy GPU.
extern "C" void standin_stall_unmapping(int is_on) { state.stalls_unmapping = is_on; }
extern "C" int standin_is_unmapping_stalled() { return state.is_unmapping_stalled; }

extern "C" long standin_mappings() { return static_cast<long>(state.mappings.size()); }
extern "C" long standin_reservations() { return static_cast<long>(state.reservations.size()); }
extern "C" long standin_events() { return static_cast<long>(state.events.size()); }
extern "C" long standin_host_bytes() { return static_cast<long>(state.held[kHost]); }

// ---- Devices and contexts ----

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "stand-in error";
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  ENTER();
  state.is_started = true;
  return setting("STANDIN_GPUS", 2) > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDeviceGetCount(int* count) {
  ENTER();
  require(state.is_started, "cuInit comes first");
  *count = setting("STANDIN_GPUS", 2);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER();
  *device = ordinal;
  return ordinal >= 0 && ordinal < setting("STANDIN_GPUS", 2) ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  ENTER();
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      *value = setting("STANDIN_VIRTUAL_MEMORY", 1);
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      *value = setting("STANDIN_INTEGRATED", 0);
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
      *value = setting("STANDIN_PLAIN_HOST_PAGES", 0);
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
      *value = setting("STANDIN_FILE_HANDLES", 1);
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
      *value = 1;
      return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID:
      *value = -1;
      return CUDA_SUCCESS;
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice gpu, CUdevice peer) {
  ENTER();
  *can = gpu != peer;
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* size, CUdevice) {
  ENTER();
  *size = gpu_size();
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  ENTER();
  *total = gpu_size();
  *free = gpu_size() - state.held[current_gpu()];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  ENTER();
  *flags = 0;
  *is_active = state.contexts[device].references > 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  ENTER();
  *context = &state.contexts[device];
  (*context)->gpu = device;
  ++(*context)->references;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  ENTER();
  require(state.contexts[device].references-- > 0, "released a context that was not retained");
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER();
  require(context && context->references > 0, "pushed a dead context");
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  require(!context_stack.empty(), "popped an empty context stack");
  *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return CUDA_SUCCESS;
}

// ---- Virtual memory ----

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags) {
  ENTER();
  check_properties(properties);
  *size = kGranularity;
  const bool is_host = is_on_host(properties);
  return is_host && !setting("STANDIN_HOST_PAGES", 1) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* base, size_t size, size_t alignment, CUdeviceptr,
                             unsigned long long flags) {
  ENTER();
  require(size > 0 && size % kPage == 0 && alignment % kPage == 0 && flags == 0, "bad reservation");
  *base = state.next_address;
  state.next_address += size + kPage;
  if (kHasCpuAccess) *base = (close_to_cpu(0, size + kPage) + kPage - 1) / kPage * kPage;
  state.reservations[*base] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t size) {
  ENTER();
  require(state.reservations[base] == size, "freed something other than a whole reservation");
  const auto mapping = state.mappings.lower_bound(base);
  require(mapping == state.mappings.end() || mapping->first >= base + size,
          "freed a reservation that is still mapped");
  state.reservations.erase(base);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  ENTER();
  check_properties(properties);
  require(size == kPage && flags == 0, "only single pages are modelled");
  if (properties->requestedHandleTypes & kFabric && !setting("STANDIN_IMEX_CHANNEL", 0)) {
    return CUDA_ERROR_NOT_PERMITTED;
  }
  if (properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA &&
      !setting("STANDIN_NUMA_RIGHTS", 1)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool is_host = is_on_host(properties);
  const int owner = is_host ? kHost : properties->location.id;
  if (!is_host && state.held[owner] + size > gpu_size()) return CUDA_ERROR_OUT_OF_MEMORY;
  state.held[owner] += size;
  return hand_out(
      new Page{owner, state.bytes + state.take_offset(), properties->requestedHandleTypes}, handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER();
  Page* page = known(handle);
  state.handles.erase(state.handles.find(page));
  drop(page);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER();
  Page* page = known(handle);
  require(address % kPage == 0 && size == kPage && offset == 0 && flags == 0, "bad mapping");
  auto reservation = state.reservations.upper_bound(address);
  require(reservation != state.reservations.begin(), "mapped below every reservation");
  --reservation;
  require(address < reservation->first + reservation->second, "mapped outside any reservation");
  require(state.mappings.emplace(address, Mapping{page, {}}).second, "mapped over a mapping");
  ++page->references;
  if (kHasCpuAccess) {
    mmap(reinterpret_cast<void*>(address), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
         state.file, page->bytes - state.bytes);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access,
                        size_t count) {
  ENTER();
  for (CUdeviceptr at = address; at < address + size; at += kPage) {
    require(state.mappings.count(at), "opened an address that is not mapped");
    for (size_t index = 0; index < count; ++index) {
      require(access[index].location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                  access[index].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
              "bad access");
      state.mappings[at].users.insert(access[index].location.id);
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  while ((state.is_unmapping_stalled = state.stalls_unmapping.load())) usleep(1000);
  ENTER();
  require(!state.is_capturing(), "unmapped during a capture");
  require(!state.is_in_use(address, size), "unmapped a page that queued work uses");
  for (CUdeviceptr at = address; at < address + size; at += kPage) {
    const auto mapping = state.mappings.extract(at);
    require(!mapping.empty(), "unmapped an address that is not mapped");
    drop(mapping.mapped().page);
  }
  if (kHasCpuAccess) close_to_cpu(address, size);
  return CUDA_SUCCESS;
}

// ---- Sharing ----

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  ENTER();
  const auto mapping = state.mappings.find(reinterpret_cast<CUdeviceptr>(address) / kPage * kPage);
  if (mapping == state.mappings.end()) return CUDA_ERROR_INVALID_VALUE;
  ++mapping->second.page->references;
  return hand_out(mapping->second.page, handle);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  ENTER();
  *properties = {};
  properties->requestedHandleTypes =
      static_cast<CUmemAllocationHandleType>(known(handle)->handle_types);
  return CUDA_SUCCESS;
}

// The descriptor's position says which page of the file it stands for.
CUresult cuMemExportToShareableHandle(void* result, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  ENTER();
  require(type == kFile && flags == 0, "only exports as a file are modelled");
  if (!(known(handle)->handle_types & type)) return CUDA_ERROR_INVALID_VALUE;
  const int file = open(("/proc/self/fd/" + std::to_string(state.file)).c_str(), O_RDWR);
  lseek(file, known(handle)->bytes - state.bytes, SEEK_SET);
  *static_cast<int*>(result) = file;
  return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* shared,
                                        CUmemAllocationHandleType type) {
  ENTER();
  require(type == kFile, "only imports of a file are modelled");
  const auto file = static_cast<int>(reinterpret_cast<intptr_t>(shared));
  return hand_out(new Page{kAnotherProcess, map_file(file, lseek(file, 0, SEEK_CUR), kPage)},
                  handle);
}
