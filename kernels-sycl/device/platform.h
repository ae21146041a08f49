// What portable kernels may ask of a SYCL device. kernels-cuda's platform.h gives each name's
// contract. A warp is a sub-group of SUB_GROUP work-items, and a block is a work-group.
#pragma once

#include "builtins.h"

#define DEVICE inline __attribute__((always_inline))
#define DEVICE_TABLE static constexpr

// DPC++ names the entry point `__sycl_kernel_<symbol>`. Asking for the local memory gives every
// kernel the same second argument, whether it uses any or not.
#define KERNEL(symbol, max_threads, resident_blocks, ...)                                          \
    extern "C" FREE_FUNCTION_KERNEL(SUB_GROUP) DEVICE void symbol(                                 \
        ArgumentsOf<decltype(&__VA_ARGS__)>::Type arguments) {                                     \
        __sycl_dynamicLocalMemoryPlaceholder();                                                    \
        __VA_ARGS__(arguments);                                                                    \
    }

// ---- Position in the launch ----

constexpr int WARP_SIZE = SUB_GROUP;
using LaneMask = u32;

// The masks let the compiler take this apart again, and so know that a warp's index is the same in
// all its lanes. With the local id instead, every loop over a warp's work counts as divergent.
DEVICE u32 thread_index() {
    return __spirv_BuiltInSubgroupId() % 1024 * WARP_SIZE +
           __spirv_BuiltInSubgroupLocalInvocationId() % WARP_SIZE;
}
DEVICE u32 thread_count() {
    return __spirv_BuiltInWorkgroupSize(0);
}
DEVICE u32 block_index() {
    return __spirv_BuiltInWorkgroupId(0);
}
DEVICE u32 block_count() {
    return __spirv_BuiltInNumWorkgroups(0);
}

// The block's shared memory, aligned to SHARED_ALIGNMENT bytes, which the build defines.
DEVICE u8* shared_memory() {
    LOCAL_SPACE u8* memory = __sycl_dynamicLocalMemoryPlaceholder();
    return memory + (0 - reinterpret_cast<uintptr_t>(memory)) % SHARED_ALIGNMENT;
}

template <typename T>
DEVICE T* global(u64 address) {
    return reinterpret_cast<GLOBAL_SPACE T*>(address);
}

// ---- Order between kernels. An in-order queue starts none before the last has ended. ----

DEVICE void pdl_wait() {}
DEVICE void pdl_launch_dependents() {}

// ---- Order within a kernel. Every lane of a warp takes part in the warp functions. ----

DEVICE void block_barrier() {
    using namespace spirv;
    __spirv_ControlBarrier(WORK_GROUP, WORK_GROUP, ACQUIRE_RELEASE | LOCAL_MEMORY | GLOBAL_MEMORY);
}
DEVICE void warp_barrier() {
    using namespace spirv;
    __spirv_ControlBarrier(SUB_GROUP_SCOPE, SUB_GROUP_SCOPE, ACQUIRE_RELEASE | LOCAL_MEMORY);
}

template <typename T>
DEVICE T shuffle(T value, int lane) {
    return __spirv_SubgroupShuffleINTEL(value, static_cast<u32>(lane) % WARP_SIZE);
}

#include "generic/basics.h"

DEVICE LaneMask warp_ballot(bool condition) {
    return __spirv_GroupNonUniformBallot(spirv::SUB_GROUP_SCOPE, condition).x;
}

DEVICE u32 warp_max(u32 value) {
    return __spirv_GroupUMax(spirv::SUB_GROUP_SCOPE, spirv::REDUCE, value);
}
DEVICE u32 warp_sum(u32 value) {
    return __spirv_GroupIAdd(spirv::SUB_GROUP_SCOPE, spirv::REDUCE, value);
}

DEVICE u32 atomic_add(u32* target, u32 value) {
    return __spirv_AtomicIAdd(target, spirv::DEVICE_SCOPE, spirv::RELAXED, value);
}

#include "generic/blocking_copies.h"

// ---- Bits and bytes ----

DEVICE int count_ones(u32 bits) {
    return __spirv_ocl_popcount(bits);
}
DEVICE int leading_zeros(u32 bits) {
    return __spirv_ocl_clz(bits);
}
DEVICE u32 multiply_high(u32 a, u32 b) {
    return __spirv_ocl_u_mul_hi(a, b);
}

// Xe has no byte permute. A constant selector folds to a few moves.
DEVICE u32 select_bytes(u32 low, u32 high, u32 selector) {
    u32 result = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const u32 nibble = selector >> 4 * i;
        result |= ((nibble & 4 ? high : low) >> 8 * (nibble & 3) & 0xff) << 8 * i;
    }
    return result;
}

DEVICE u32 select_or_zero(u32 low, u32 high, u32 selector) {
    // The four nibbles' top bits, each at the bottom of its byte.
    const u32 pairs = (selector & 0x88) | (selector & 0x8800) << 8;
    const u32 zeroed = (pairs >> 3 | pairs << 1) & 0x01010101;
    return select_bytes(low, high, selector) & ~(zeroed * 0xff);
}

DEVICE void compute_now(float&) {}
DEVICE u32 opaque(u32 value) {
    return value;
}

DEVICE u32 funnel_right(u32 low, u32 high, u32 bits) {
    // In two steps, as a shift by 32 is undefined. Some Xe GPUs only emulate 64-bit shifts.
    return low >> bits % 32 | high << 1 << (31 - bits % 32);
}

// ---- Floating point. Conversions round to nearest even. ----

#include "generic/native_halves.h"

DEVICE float fmaf(float a, float b, float c) {
    return __spirv_ocl_fma(a, b, c);
}
DEVICE float fabsf(float value) {
    return __spirv_ocl_fabs(value);
}
DEVICE float fminf(float a, float b) {
    return __spirv_ocl_fmin(a, b);
}
DEVICE float fmaxf(float a, float b) {
    return __spirv_ocl_fmax(a, b);
}
DEVICE float floorf(float value) {
    return __spirv_ocl_floor(value);
}
DEVICE float sqrtf(float value) {
    return __spirv_ocl_sqrt(value);
}
DEVICE float logf(float value) {
    return __spirv_ocl_log(value);
}
DEVICE float exp2f(float value) {
    return __spirv_ocl_exp2(value);
}

DEVICE i32 round_to_int(float value) {
    return __spirv_ConvertFToS_Rint_sat_rte(value);
}

using HalfPair = Packed<_Float16, 2>;

DEVICE u32 subtract_halves(u32 a, u32 b) {
    return __builtin_bit_cast(u32,
                              __builtin_bit_cast(HalfPair, a) - __builtin_bit_cast(HalfPair, b));
}
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
    return __builtin_bit_cast(u32, __spirv_ocl_fma(__builtin_bit_cast(HalfPair, a),
                                                   __builtin_bit_cast(HalfPair, b),
                                                   __builtin_bit_cast(HalfPair, c)));
}

DEVICE float fast_exp(float value) {
    return __spirv_ocl_exp(value);
}
DEVICE float fast_divide(float dividend, float divisor) {
    return dividend / divisor;
}
