// What kernels need whose results are read ahead of pdl_wait(), and those that read them.
#pragma once

#include "platform.h"

// This thread's earlier stores show on the whole card. Its later loads see all that the card has
// finished writing, and no stale line of this SM's cache.
DEVICE void fence_card() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}
