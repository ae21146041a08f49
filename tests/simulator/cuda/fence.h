// kernels-cuda/device/fence.h, for the CPU. That file says what each name means.
#pragma once

#include "platform.h"

DEVICE void fence_card() {
    sim::note_fence();
}
