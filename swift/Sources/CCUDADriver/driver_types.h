/* The part of the CUDA driver's ABI that the device uses, so that building needs no toolkit. */
#ifndef METALHEAP_DRIVER_TYPES_H
#define METALHEAP_DRIVER_TYPES_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

typedef struct {
  int32_t type;
  int32_t id;
} cu_location;

typedef struct {
  int32_t type;
  int32_t handle_types;
  cu_location location;
  void* win32_metadata;
  uint8_t compression;
  uint8_t is_rdma_capable;
  uint8_t unused[6];
} cu_page_properties;

typedef struct {
  cu_location location;
  int32_t flags;
} cu_access;

enum {
  cu_error_out_of_memory = 2,
  cu_error_no_device = 100,
  cu_error_not_ready = 600,
  cu_first_capture_error = 900,
  cu_last_capture_error = 908,

  cu_attribute_integrated = 18,
  cu_attribute_virtual_memory = 102,
  cu_attribute_file_handles = 103,
  cu_attribute_rdma_with_virtual_memory = 110,
  cu_attribute_fabric_handles = 128,
  cu_attribute_host_numa_id = 134,
  cu_attribute_plain_host_pages = 145,

  cu_allocation_pinned = 1,
  cu_handle_file = 1,
  cu_handle_fabric = 8,
  cu_location_device = 1,
  cu_location_host = 2,
  cu_location_host_numa = 3,
  cu_access_read_write = 3,
  cu_event_disable_timing = 2,
  cu_stream_non_blocking = 1,
  cu_capture_mode_relaxed = 2
};

#endif
