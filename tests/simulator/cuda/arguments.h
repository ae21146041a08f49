// kernels-cuda/device/arguments.h, for the CPU. That file says what each name means.
#pragma once

#include "platform.h"

template <typename T, u32 N>
DEVICE const T& argument_at(const T (&entries)[N], u32 index) {
    return entries[index];
}
