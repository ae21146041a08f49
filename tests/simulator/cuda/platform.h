// kernels-cuda/device/platform.h, for the CPU. That file says what each name means.
#pragma once

#include "base.h"
#include "warp.h"
#include <math.h>

#define DEVICE inline
#define DEVICE_TABLE static const

#define KERNEL(symbol, max_threads, resident_blocks, ...)                                          \
    SIM_KERNEL(symbol, max_threads, __VA_ARGS__)

#include "launch.h"

// ---- Position in the launch ----

constexpr int WARP_SIZE = 32;
using LaneMask = u32;

DEVICE u32 thread_index() {
    return sim::current_thread;
}
DEVICE u32 block_count() {
    return sim::launch.blocks;
}

// ---- Order within a kernel ----

DEVICE void block_barrier() {
    sim::join_block();
}
DEVICE void warp_barrier() {
    sim::warp_barrier();
}

template <typename T>
DEVICE T shuffle(T value, int lane) {
    return sim::read_lane(value, static_cast<u32>(lane) % WARP_SIZE);
}

#include "generic/basics.h"

DEVICE LaneMask warp_ballot(bool condition) {
    return sim::reduce<u32, sim::sum>(u32{condition} << thread_index() % WARP_SIZE);
}
DEVICE u32 warp_max(u32 value) {
    return sim::reduce<u32, sim::maximum>(value);
}
DEVICE u32 warp_sum(u32 value) {
    return sim::reduce<u32, sim::sum>(value);
}

// A thread is never interrupted, so plain accesses are atomic.
DEVICE u32 atomic_add(u32* target, u32 value) {
    const u32 old = *target;
    *target = old + value;
    return old;
}

// ---- Copies from global to shared memory that run in the background ----

constexpr bool COPIES_IN_BACKGROUND = true;

void copy_async(u8* destination, u64 source, u32 bytes);
template <bool ThroughCache = false>
DEVICE void copy_async_if(bool is_wanted, u8* destination, u64 source) {
    if (is_wanted) {
        copy_async(destination, source, 16);
    }
}
void commit_copies();
void await_copies(int pending);
template <int Pending>
DEVICE void await_copies() {
    await_copies(Pending);
}

DEVICE void prefetch(u64 address) {
    static_cast<void>(+*global<const volatile u8>(address));
}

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

DEVICE u32 select_bytes(u32 low, u32 high, u32 selector) {
    // With bit 3 set NVIDIA spreads the byte's sign, which other vendors do not.
    if (selector & 0x8888) {
        sim::fail("select_bytes with selector %#x", selector);
    }
    using Bytes = char __attribute__((vector_size(16)));
    using Words = u32 __attribute__((vector_size(16)));
    const Words picks = {__builtin_ia32_pdep_si(selector, 0x0f0f0f0f)};
    return Words(__builtin_ia32_pshufb128(Bytes(Words{low, high}), Bytes(picks)))[0];
}

DEVICE u32 select_or_zero(u32 low, u32 high, u32 selector) {
    if ((low | high) & 0x80808080) {
        sim::fail("select_or_zero from bytes %#x and %#x", low, high);
    }
    const u32 zeroed = __builtin_ia32_pdep_si(__builtin_ia32_pext_si(selector, 0x8888), 0x01010101);
    return select_bytes(low, high, selector & 0x7777) & ~(zeroed * 0xff);
}

DEVICE u32 funnel_right(u32 low, u32 high, u32 bits) {
    return (u64{high} << 32 | low) >> bits % 32;
}

// ---- Floating point ----

namespace sim {

using Floats = float __attribute__((vector_size(16)));
using Halves = short __attribute__((vector_size(16)));
using HalfPairs = u32 __attribute__((vector_size(16)));

inline Floats dequantize_pair(u32 pair) {
    return __builtin_ia32_vcvtph2ps(Halves(HalfPairs{pair}));
}
inline u32 convert_pair(Floats pair) {
    return HalfPairs(__builtin_ia32_vcvtps2ph(pair, 0))[0];
}

} // namespace sim

DEVICE float half_to_float(u16 bits) {
    return sim::dequantize_pair(bits)[0];
}
DEVICE u16 float_to_half(float value) {
    return sim::convert_pair(sim::Floats{value});
}
// The hardware saturates, and turns a NaN into zero.
DEVICE i32 round_to_int(float value) {
    if (fabsf(value) < 0x1p31f) {
        return static_cast<i32>(rintf(value));
    }
    return value > 0 ? INT32_MAX : value < 0 ? INT32_MIN : 0;
}

DEVICE u32 pack_halves(float first, float second) {
    return sim::convert_pair(sim::Floats{first, second});
}
DEVICE u32 subtract_halves(u32 a, u32 b) {
    return sim::convert_pair(sim::dequantize_pair(a) - sim::dequantize_pair(b));
}
// Rounds to F32 on the way, which moves a rare near-tie by one unit in the last place.
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
    return sim::convert_pair(sim::dequantize_pair(a) * sim::dequantize_pair(b) +
                             sim::dequantize_pair(c));
}

DEVICE float fast_exp(float value) {
    return expf(value);
}
DEVICE float fast_divide(float dividend, float divisor) {
    return fabsf(divisor) > 0x1p126f ? dividend * 0.0f : dividend / divisor;
}
