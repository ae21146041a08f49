// Dot products of bytes. kernels-cuda/device/dot.h says what each name means.
//
// Intel's GPU compiler turns each into one dp4a instruction. Given bytes that were shifted out of a
// word, and not a vector of them, it would first put the word together again.
#pragma once

#include "platform.h"

constexpr bool MIXES_SIGNS_IN_DOT = true;

template <typename Byte>
DEVICE i32 dot_bytes(u32 a, u32 b, i32 sum) {
    const auto x = __builtin_bit_cast(Packed<Byte, 4>, a);
    const auto y = __builtin_bit_cast(Packed<i8, 4>, b);
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3] + sum;
}

DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
    return dot_bytes<i8>(a, b, sum);
}
DEVICE i32 dot4_unsigned(u32 a, u32 b, i32 sum) {
    return dot_bytes<u8>(a, b, sum);
}
