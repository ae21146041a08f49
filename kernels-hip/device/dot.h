// Dot products of bytes. kernels-cuda/device/dot.h says what each name means.
#pragma once

#include "platform.h"

#if defined(HAS_MIXED_SIGN_DOT)
constexpr bool MIXES_SIGNS_IN_DOT = true;

DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
}
DEVICE i32 dot4_unsigned(u32 a, u32 b, i32 sum) {
    return __builtin_amdgcn_sudot4(false, a, true, b, sum, false);
}
#else
constexpr bool MIXES_SIGNS_IN_DOT = false;

DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
    return __builtin_amdgcn_sdot4(a, b, sum, false);
}
// These GPUs cannot mix signs, but most decoders mask their quants so that the compiler knows them
// to be small. Otherwise each byte is split into a signed one and 128.
DEVICE i32 dot4_unsigned(u32 a, u32 b, i32 sum) {
    constexpr u32 top_bits = 0x80808080;
    if (__builtin_constant_p(a & top_bits) && (a & top_bits) == 0) {
        return dot4(a, b, sum);
    }
    return dot4(a ^ top_bits, b, sum) - dot4(top_bits, b, 0);
}
#endif
