// Arrays in a kernel's arguments. kernels-common/device/arguments.h says what this name means.
#pragma once

#include "platform.h"

// Arguments are passed by value, and indexing them would give each lane a copy in private memory.
template <typename T, u32 N>
DEVICE T argument_at(const T (&entries)[N], u32 index) {
    T entry = entries[0];
#pragma unroll
    for (u32 i = 1; i < N; ++i) {
        if (index == i) {
            entry = entries[i];
        }
    }
    return entry;
}
