// The instructions that attention needs beyond those of sm75.h and sm90.h.
#pragma once

#include <sm75.h>
#include <sm90.h>

// Within two units in the last place. A subnormal result is zero.
DEVICE float fast_exp2(float value) {
    float result;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
    return result;
}

// Two values in a word, the first in the low half: as BF16 if `Bf16`, else as FP16.
template <bool Bf16>
DEVICE u32 pack_pair(float first, float second) {
    if constexpr (Bf16) {
        u32 result;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(result) : "f"(second), "f"(first));
        return result;
    } else {
        return pack_halves(first, second);
    }
}

// As load_matrices, with each matrix transposed.
DEVICE void load_transposed(u32 (&words)[4], const u8* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row))
                 : "memory");
}

// The reverse of load_matrices, for Hopper.
DEVICE void store_matrices(u8* row, const u32* words) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(shared_address(row)),
        "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
}

// As copy_async, of 16 bytes if `is_present` and else of none.
DEVICE void copy_or_clear(bool is_present, u8* destination, u64 source) {
#if __CUDA_ARCH__ >= 800
    asm volatile("{\n"
                 ".reg .pred absent;\n"
                 "setp.eq.u32 absent, %2, 0;\n"
                 "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent;\n"
                 "}" ::"r"(shared_address(destination)),
                 "l"(source), "r"(u32{is_present})
                 : "memory");
#else
    copy_async(destination, source, is_present ? 16 : 0);
#endif
}

// Arrives at a barrier once all of this thread's copies so far have landed.
DEVICE void arrive_after_copies(u64* barrier) {
    asm volatile(
        "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier))
        : "memory");
}

// Shows wgmma the copies and stores that this thread has made, or has waited for at a barrier.
DEVICE void publish_copies() {
    barrier_publish();
}

// Names 16 lines of a transposed B tile, which has a line for each k. A line holds 64 values of n,
// swizzled as in sm90.h, and the next 64 are `panel_bytes` further on.
DEVICE u64 transposed_descriptor(const u8* lines, u32 panel_bytes) {
    return wgmma_descriptor(lines, 0) | panel_bytes / 16 << 16;
}

// clang-format off
#define WGMMA_WITH_OF(type, n, count, inputs)                                                      \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" NAMES##count "}, " inputs ";"                                                \
                 : D##count(0)                                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{Adds}),             \
                   "n"(int{Transposed}))
#define WGMMA_WITH(n, count, inputs)                                                               \
    if constexpr (N == n && Bf16) { WGMMA_WITH_OF("bf16", n, count, inputs); }                    \
    if constexpr (N == n && !Bf16) { WGMMA_WITH_OF("f16", n, count, inputs); }

// As wgmma, but D is replaced unless `Adds`, and B may be `Transposed`.
template <int N, bool Bf16, bool Adds, bool Transposed>
DEVICE void wgmma_with(float (&d)[N / 2], const u32* a, u64 b) {
    static_assert(N == 64 || N == 128 || N == 256);
    WGMMA_WITH(64, 32, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38")
    WGMMA_WITH(128, 64, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70")
    WGMMA_WITH(256, 128, "{%128,%129,%130,%131}, %132, %133, 1, 1, %134")
}

#define WGMMA_SHARED_OF(type, n, count, inputs)                                                    \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" NAMES##count "}, " inputs ";"                                                \
                 : D##count(0)                                                                     \
                 : "l"(a), "l"(b), "n"(int{Adds}), "n"(int{Transposed}))
#define WGMMA_SHARED(n, count, inputs)                                                             \
    if constexpr (N == n && Bf16) { WGMMA_SHARED_OF("bf16", n, count, inputs); }                   \
    if constexpr (N == n && !Bf16) { WGMMA_SHARED_OF("f16", n, count, inputs); }

// The same with A in shared memory too, as a tile like B's with a line for each of the 64 rows.
template <int N, bool Bf16, bool Adds, bool Transposed>
DEVICE void wgmma_with(float (&d)[N / 2], u64 a, u64 b) {
    static_assert(N == 64 || N == 256);
    WGMMA_SHARED(64, 32, "%32, %33, %34, 1, 1, 0, %35")
    WGMMA_SHARED(256, 128, "%128, %129, %130, 1, 1, 0, %131")
}
// clang-format on
