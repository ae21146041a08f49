// What portable kernels may ask of an AMD GPU. kernels-cuda/device/platform.h says what each name
// means.
//
// The build defines macros such as WAVE_64 from the table of architectures. The simulator compiles
// this very file with them, on top of its own entry.h and builtins.
#pragma once

#include <entry.h>

// Operands of builtins.
template <typename T, int N>
using Packed __attribute__((vector_size(sizeof(T) * N))) = T;

// ---- Position in the launch ----

#if defined(WAVE_64)
constexpr int WARP_SIZE = 64;
using LaneMask = u64;
#else
constexpr int WARP_SIZE = 32;
using LaneMask = u32;
#endif

DEVICE u32 thread_index() {
    return __builtin_amdgcn_workitem_id_x();
}

// ---- Order within a kernel ----

DEVICE void block_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
DEVICE void warp_barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <typename T>
DEVICE T shuffle(T value, int lane) {
    const int byte = 4 * (lane & (WARP_SIZE - 1));
    return __builtin_bit_cast(T,
                              __builtin_amdgcn_ds_bpermute(byte, __builtin_bit_cast(i32, value)));
}

#include "generic/basics.h"

DEVICE LaneMask warp_ballot(bool condition) {
#if defined(WAVE_64)
    return __builtin_amdgcn_ballot_w64(condition);
#else
    return __builtin_amdgcn_ballot_w32(condition);
#endif
}

DEVICE u32 warp_max(u32 value) {
#pragma unroll
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        const u32 other = shuffle_xor(value, mask);
        value = other > value ? other : value;
    }
    return value;
}
DEVICE u32 warp_sum(u32 value) {
#pragma unroll
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        value += shuffle_xor(value, mask);
    }
    return value;
}

DEVICE u32 atomic_add(u32* target, u32 value) {
    return __scoped_atomic_fetch_add(target, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}

#include "generic/blocking_copies.h"

// ---- Bits and bytes ----

DEVICE int count_ones(u32 bits) {
    return __builtin_popcount(bits);
}
DEVICE int leading_zeros(u32 bits) {
    return bits == 0 ? 32 : __builtin_clz(bits);
}
DEVICE u32 multiply_high(u32 a, u32 b) {
    return u64{a} * b >> 32;
}

// v_perm_b32 takes a byte for each choice, not a nibble.
DEVICE u32 byte_selector(u32 nibbles) {
    const u32 halves = __builtin_amdgcn_perm(0, nibbles, 0x0c010c00);
    return (halves | halves << 4) & 0x0f0f0f0f;
}
DEVICE u32 select_bytes(u32 low, u32 high, u32 selector) {
    return __builtin_amdgcn_perm(high, low, byte_selector(selector));
}
DEVICE u32 select_or_zero(u32 low, u32 high, u32 selector) {
    // Choices from 8 to 11 spread the top bit of some byte, but those above 12 give ones.
    return select_bytes(low, high, selector & ~(selector >> 1 & 0x4444));
}

DEVICE u32 funnel_right(u32 low, u32 high, u32 bits) {
    return __builtin_amdgcn_alignbit(high, low, bits);
}

// ---- Floating point ----

#include "generic/native_halves.h"

using HalfPair = Packed<_Float16, 2>;

// Converting a NaN, or anything out of range, would be undefined.
DEVICE i32 round_to_int(float value) {
    return fabsf(value) < 0x1p31f ? static_cast<i32>(__builtin_rintf(value))
           : value > 0            ? INT32_MAX
           : value < 0            ? INT32_MIN
                                  : 0;
}

DEVICE HalfPair as_halves(u32 word) {
    return __builtin_bit_cast(HalfPair, word);
}
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
    return __builtin_bit_cast(u32,
                              __builtin_elementwise_fma(as_halves(a), as_halves(b), as_halves(c)));
}
DEVICE u32 subtract_halves(u32 a, u32 b) {
    constexpr u32 minus_ones = 0xbc00bc00;
    return multiply_add_halves(b, minus_ones, a);
}

DEVICE float fast_exp(float value) {
    return __builtin_amdgcn_exp2f(value * 1.44269504f);
}
DEVICE float fast_divide(float dividend, float divisor) {
    return dividend * __builtin_amdgcn_rcpf(divisor);
}
