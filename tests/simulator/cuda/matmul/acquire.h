// kernels-cuda/device/matmul/acquire.h, for the CPU. That file says what each name means.
#pragma once

#include "platform.h"

DEVICE void acquire_results() {}
