// What a kernel can tell the compiler. None of it changes a result.
#pragma once

#include "platform.h"

// A value that the whole warp has. It then takes a scalar register, and branches on it no masks.
DEVICE u32 uniform(u32 value) {
    return __builtin_amdgcn_readfirstlane(value);
}

// Keeps the load of a value that nothing else reads, and waits for it here.
DEVICE void consume(u32 value) {
    asm volatile("" : : "v"(value));
}

// No instruction is moved across it.
DEVICE void keep_order() {
    __builtin_amdgcn_sched_barrier(0);
}
