// Entry points and address spaces: the part of platform.h that only a GPU compiler understands.
#pragma once

#include "base.h"

#define DEVICE __attribute__((device, always_inline)) inline
#define DEVICE_TABLE static __attribute__((device)) const

// Every kernel's first parameter; `Placement` in src/stream.rs.
struct Placement {
    // A launch has fewer than 2^32 threads, so a larger grid takes several.
    u32 first_block;
    // Saves reading the runtime's hidden arguments, whose layout varies.
    u32 threads;
};

// The parameters, where the runtime has put them. A copy of the launch struct would take up scratch
// memory as soon as anything indexed it.
template <typename T>
DEVICE const T& parameter(u32 offset) {
    using Constant = const __attribute__((address_space(4))) u8;
    return *(const T*)((Constant*)__builtin_amdgcn_kernarg_segment_ptr() + offset);
}

// With a large register file, five waves would each get all the 256 registers that an instruction
// can name. The scheduler plans for that, and the allocator then spills. Six waves get 240.
#if defined(HAS_LARGE_REGISTER_FILE)
#define OCCUPANCY __attribute__((amdgpu_waves_per_eu(6)))
#else
#define OCCUPANCY
#endif

#define KERNEL(symbol, max_threads, resident_blocks, ...)                                          \
    using symbol##_Arguments = ArgumentsOf<decltype(&__VA_ARGS__)>::Type;                          \
    static_assert(alignof(symbol##_Arguments) <= sizeof(Placement));                               \
    extern "C" OCCUPANCY __attribute__((global, amdgpu_flat_work_group_size(1, max_threads))) void \
    symbol(Placement, symbol##_Arguments) {                                                        \
        __VA_ARGS__(parameter<symbol##_Arguments>(sizeof(Placement)));                             \
    }

DEVICE u32 thread_count() {
    return parameter<Placement>(0).threads;
}
DEVICE u32 block_index() {
    return parameter<Placement>(0).first_block + __builtin_amdgcn_workgroup_id_x();
}

DEVICE u8* shared_memory() {
    extern __attribute__((shared, aligned(1024))) u8 block_memory[];
    return block_memory;
}

template <typename T>
DEVICE T* global(u64 address) {
    return (T*)(__attribute__((address_space(1))) T*)address;
}

// A stream's kernels never overlap.
DEVICE void pdl_wait() {}
DEVICE void pdl_launch_dependents() {}

DEVICE void compute_now(float& value) {
    asm volatile("" : "+v"(value));
}
DEVICE u32 opaque(u32 value) {
    asm volatile("" : "+v"(value));
    return value;
}

// What kernels take from <math.h>. Each becomes a few instructions, so no device library is linked.
DEVICE float fabsf(float value) {
    return __builtin_fabsf(value);
}
DEVICE float fminf(float a, float b) {
    return __builtin_fminf(a, b);
}
DEVICE float fmaxf(float a, float b) {
    return __builtin_fmaxf(a, b);
}
DEVICE float fmaf(float a, float b, float c) {
    return __builtin_fmaf(a, b, c);
}
DEVICE float floorf(float value) {
    return __builtin_floorf(value);
}
DEVICE float sqrtf(float value) {
    return __builtin_sqrtf(value);
}
DEVICE float logf(float value) {
    return __builtin_logf(value);
}
DEVICE float exp2f(float value) {
    return __builtin_exp2f(value);
}
