// What portable kernels may ask of an NVIDIA GPU. Every vendor supplies these same names.
//
// Portable kernels use no other builtin, and take all shared memory from shared_memory(). Of
// <math.h> they use fabsf, fminf, fmaxf, fmaf, floorf, sqrtf, logf and exp2f.
#pragma once

#include "base.h"
#include <math.h>

#define DEVICE __device__ __forceinline__
// A read-only table in device memory.
#define DEVICE_TABLE static __device__ const

#define KERNEL(symbol, max_threads, resident_blocks, ...)                                          \
    extern "C" __global__ __launch_bounds__(max_threads, resident_blocks) void symbol(             \
        const __grid_constant__ ArgumentsOf<decltype(&__VA_ARGS__)>::Type arguments) {             \
        __VA_ARGS__(arguments);                                                                    \
    }

// ---- Position in the launch ----

constexpr int WARP_SIZE = 32;
using LaneMask = u32;

DEVICE u32 thread_index() {
    return threadIdx.x;
}
DEVICE u32 thread_count() {
    return blockDim.x;
}
DEVICE u32 block_index() {
    return blockIdx.x;
}
DEVICE u32 block_count() {
    return gridDim.x;
}

// The block's shared memory, aligned to 1024 bytes.
DEVICE u8* shared_memory() {
    extern __shared__ __align__(1024) u8 block_memory[];
    return block_memory;
}

// A device address from a launch struct, as a pointer that selects global loads over generic ones.
template <typename T>
DEVICE T* global(u64 address) {
    // nvcc 13.0 loops forever when it can see arithmetic on both sides of the conversion.
    asm("" : "+l"(address));
    return static_cast<T*>(__cvta_global_to_generic(address));
}

// ---- Order between kernels ----
//
// A kernel may start while its predecessor still runs. Every thread must call pdl_wait() before
// it writes global memory, reads any that a kernel writes, or returns.

DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, up to its own pdl_wait(), once every block has called this.
DEVICE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// ---- Order within a kernel. Every lane of a warp takes part in the warp functions. ----

DEVICE void block_barrier() {
    __syncthreads();
}
DEVICE void warp_barrier() {
    __syncwarp();
}

template <typename T>
DEVICE T shuffle(T value, int lane) {
    return __shfl_sync(~0u, value, lane);
}
template <typename T>
DEVICE T shuffle_xor(T value, int mask) {
    return __shfl_xor_sync(~0u, value, mask);
}
// The lowest `distance` lanes keep their own value.
template <typename T>
DEVICE T shuffle_up(T value, int distance) {
    return __shfl_up_sync(~0u, value, distance);
}
DEVICE LaneMask warp_ballot(bool condition) {
    return __ballot_sync(~0u, condition);
}

// The largest of the warp's values, in every lane.
DEVICE u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(~0u, value);
#else
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        value = max(value, shuffle_xor(value, mask));
    }
    return value;
#endif
}

// The sum of the warp's values, in every lane.
DEVICE u32 warp_sum(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(~0u, value);
#else
    for (int mask = WARP_SIZE / 2; mask > 0; mask /= 2) {
        value += shuffle_xor(value, mask);
    }
    return value;
#endif
}

// On shared or global memory. Returns the old value.
DEVICE u32 atomic_add(u32* target, u32 value) {
    return atomicAdd(target, value);
}

// ---- Copies from global to shared memory that run in the background ----

// Otherwise a copy passes through registers, and ends before it returns.
#if __CUDA_ARCH__ >= 800
constexpr bool COPIES_IN_BACKGROUND = true;
#else
constexpr bool COPIES_IN_BACKGROUND = false;
#endif

// Copies `bytes` (0 to 16) and fills the rest of the 16 with zeros. Both ends are 16-byte aligned.
DEVICE void copy_async(u8* destination, u64 source, u32 bytes) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                     static_cast<u32>(__cvta_generic_to_shared(destination))),
                 "l"(source), "r"(bytes)
                 : "memory");
#else
    Vector<u32, 4> piece = {};
    if (bytes > 0) {
        piece = *global<const Vector<u32, 4>>(source);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int kept = min(max(static_cast<int>(bytes) - 4 * i, 0), 4);
        piece.at[i] &= __funnelshift_lc(~0u, 0u, 8 * kept);
    }
    *reinterpret_cast<Vector<u32, 4>*>(destination) = piece;
#endif
}

// Copies 16 bytes if `is_wanted`, without the cost of a branch. A direct copy fetches each 32 bytes
// twice unless both ends are alike modulo 32. One through the SM's own cache does not, but
// needs room there.
template <bool ThroughCache = false>
DEVICE void copy_async_if(bool is_wanted, u8* destination, u64 source) {
#if __CUDA_ARCH__ >= 800
#define COPY_IF(level)                                                                             \
    asm volatile("{\n"                                                                             \
                 ".reg .pred wanted;\n"                                                            \
                 "setp.ne.u32 wanted, %2, 0;\n"                                                    \
                 "@wanted cp.async." level ".shared.global.L2::128B [%0], [%1], 16;\n"             \
                 "}" ::"r"(static_cast<u32>(__cvta_generic_to_shared(destination))),               \
                 "l"(source), "r"(u32{is_wanted})                                                  \
                 : "memory")
    if constexpr (ThroughCache) {
        COPY_IF("ca");
    } else {
        COPY_IF("cg");
    }
#else
    if (is_wanted) {
        copy_async(destination, source, 16);
    }
#endif
}

// Closes a group of this thread's copies, which may be empty.
DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest `Pending` groups.
template <int Pending>
DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// A hint to bring the 128 bytes around a valid address into the device-wide cache.
DEVICE void prefetch(u64 address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Loads two or four words of global memory that this SM will not read again.
template <int N>
DEVICE Vector<u32, N> load_once(const Vector<u32, N>* source) {
#if __CUDA_ARCH__ >= 800
    Vector<u32, N> words;
    if constexpr (N == 4) {
        asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3])
                     : "l"(source));
    } else {
        static_assert(N == 2);
        asm volatile("ld.global.L1::no_allocate.L2::256B.v2.u32 {%0,%1}, [%2];"
                     : "=r"(words.at[0]), "=r"(words.at[1])
                     : "l"(source));
    }
    return words;
#else
    return *source;
#endif
}

// ---- Bits and bytes ----

DEVICE int count_ones(u32 bits) {
    return __popc(bits);
}
// 32 for zero.
DEVICE int leading_zeros(u32 bits) {
    return __clz(bits);
}
DEVICE u32 float_bits(float value) {
    return __float_as_uint(value);
}
DEVICE float bits_float(u32 bits) {
    return __uint_as_float(bits);
}
DEVICE u32 multiply_high(u32 a, u32 b) {
    return __umulhi(a, b);
}

// Byte i of the result is the byte of high:low that nibble i of `selector` names, from 0 to 7.
DEVICE u32 select_bytes(u32 low, u32 high, u32 selector) {
    u32 result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
    return result;
}

// As select_bytes from bytes below 128, but a nibble of 8 or more gives zero.
DEVICE u32 select_or_zero(u32 low, u32 high, u32 selector) {
    // Such a nibble spreads the chosen byte's top bit.
    return select_bytes(low, high, selector);
}

// As select_bytes, but each byte of the result is eight copies of the chosen byte's top bit.
DEVICE u32 select_signs(u32 low, u32 high, u32 selector) {
    return select_bytes(low, high, selector | 0x8888);
}

// An entry of a table is at `table_start` plus its offset in bytes. The table is aligned to its
// size, so that this sum is the low word of the address, and cannot carry into the high one.
DEVICE u32 table_start(const void* table) {
    return __cvta_generic_to_global(table);
}
template <typename T>
DEVICE u32 table_entry(const T* table, u32 place) {
    u64 address;
    const u32 high = __cvta_generic_to_global(table) >> 32;
    asm("mov.b64 %0, {%1, %2};" : "=l"(address) : "r"(place), "r"(high));
    return __ldg(static_cast<const T*>(__cvta_global_to_generic(address)));
}

// An address modulo 4. The generic address of shared memory would take a slow special register.
DEVICE u32 misalignment(const u8* pointer) {
    const u32 low = __isShared(pointer) ? __cvta_generic_to_shared(pointer) : u64(pointer);
    return low % 4;
}

// The value, kept in a register. ptxas otherwise reloads a constant for each instruction that
// cannot take it as an immediate; it does not know that a lane's own mask is never zero.
DEVICE u32 in_register(u32 constant) {
    u32 own_mask;
    asm("mov.u32 %0, %%lanemask_eq;" : "=r"(own_mask));
    return constant + (own_mask == 0);
}

// The value, computed here once. To save registers, nvcc otherwise repeats the arithmetic behind
// a loop's constants in every iteration.
DEVICE u32 settled(u32 value) {
    asm volatile("" : "+r"(value));
    return value;
}

// Has the value computed before what follows. AMD's compiler otherwise puts a loop's arithmetic off
// until after its branches, and holds every operand until then.
DEVICE void compute_now(float&) {}

// The same value. AMD's compiler otherwise derives what it can from it ahead of a loop, and holds
// all of that in registers.
DEVICE u32 opaque(u32 value) {
    return value;
}

// The low word of high:low >> (bits % 32).
DEVICE u32 funnel_right(u32 low, u32 high, u32 bits) {
    return __funnelshift_r(low, high, bits);
}

// ---- Floating point. Conversions round to nearest even. ----

DEVICE float half_to_float(u16 bits) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
}
DEVICE u16 float_to_half(float value) {
    u16 result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
    return result;
}
DEVICE i32 round_to_int(float value) {
    return __float2int_rn(value);
}

// Two FP16 values in a word, the first in the low half.
DEVICE u32 pack_halves(float first, float second) {
#if __CUDA_ARCH__ >= 800
    u32 result;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
    return result;
#else
    return float_to_half(first) | static_cast<u32>(float_to_half(second)) << 16;
#endif
}
DEVICE u32 subtract_halves(u32 a, u32 b) {
    u32 result;
    asm("sub.rn.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    return result;
}
// a * b + c, rounded once.
DEVICE u32 multiply_add_halves(u32 a, u32 b, u32 c) {
    u32 result;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

// Within a few units in the last place. Subnormal numbers may count as zero, here and below.
DEVICE float fast_exp(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value * 1.44269504f));
    return result;
}
// Within two units in the last place; zero when the divisor passes 2^126.
DEVICE float fast_divide(float dividend, float divisor) {
    float result;
    asm("div.approx.ftz.f32 %0, %1, %2;" : "=f"(result) : "f"(dividend), "f"(divisor));
    return result;
}
