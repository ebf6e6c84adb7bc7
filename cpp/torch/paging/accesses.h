// Passes each access on, for an adapter whose tensors both move and are recomputed.
#pragma once

#include "../recompute/listener.h"
#include "listener.h"

namespace metalheap::paging {

inline void note_access(addresses::Access access) {
  if (!recompute::is_large(access.storage)) return;
  access.is_operators = Listener::is_operators(access);
  // First, as it may give the storage its memory back.
  recompute::Listener::note_access(access);
  Listener::note_access(access);
}

}  // namespace metalheap::paging
