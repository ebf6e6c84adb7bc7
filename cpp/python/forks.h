#pragma once

namespace metalheap {

// From now on os.fork raises OSError where its child could not be given the spilled blocks.
void refuse_forks_without_room();

}  // namespace metalheap
