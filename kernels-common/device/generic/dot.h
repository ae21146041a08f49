// Dot products of bytes in plain C++. kernels-cuda/device/dot.h says what each name means.
#pragma once

#include "platform.h"

constexpr bool MIXES_SIGNS_IN_DOT = true;

DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
    const auto matmul = [&](int shift) { return i8(a >> shift) * i8(b >> shift); };
    return matmul(0) + matmul(8) + matmul(16) + matmul(24) + sum;
}
DEVICE i32 dot4_unsigned(u32 a, u32 b, i32 sum) {
    const auto matmul = [&](int shift) { return u8(a >> shift) * i8(b >> shift); };
    return matmul(0) + matmul(8) + matmul(16) + matmul(24) + sum;
}
