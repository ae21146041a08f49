// Dot products of bytes. Every vendor supplies these same names.
#pragma once

#include "platform.h"

// `sum` plus the dot product of four signed bytes.
DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
    return __dp4a(static_cast<i32>(a), static_cast<i32>(b), sum);
}

// Whether dot4_unsigned is as fast for bytes from 128 as for smaller ones.
constexpr bool MIXES_SIGNS_IN_DOT = true;

// As dot4, with the bytes of `a` unsigned.
DEVICE i32 dot4_unsigned(u32 a, u32 b, i32 sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
