// What a kernel needs that reads another's results ahead of pdl_wait().
#pragma once

#include "platform.h"

// Later loads see all that the card has finished writing, and no stale line of this SM's cache.
DEVICE void acquire_results() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}
