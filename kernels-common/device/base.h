// Types and small helpers for all device code, above and below platform.h.
#pragma once

#include <stdint.h>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

// Values that move in one load or store.
template <typename T, int N>
struct alignas(sizeof(T) * N) Vector {
    T at[N];
};

// The launch struct of a kernel function.
template <typename Function>
struct ArgumentsOf;
template <typename Arguments>
struct ArgumentsOf<void (*)(const Arguments&)> {
    using Type = Arguments;
};
