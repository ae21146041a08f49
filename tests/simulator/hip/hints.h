// kernels-hip/device/hints.h, for the CPU. That file says what each name means.
#pragma once

#include "platform.h"

// As on the card, a lane that differs from the first loses its own value.
DEVICE u32 uniform(u32 value) {
    return shuffle(value, 0);
}
// The load must happen, so that one from a stray address is caught.
DEVICE void consume(u32 value) {
    asm volatile("" : : "r"(value));
}
DEVICE void keep_order() {}
