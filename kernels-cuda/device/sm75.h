// The warp-wide matrix instructions that every supported card has.
#pragma once

#include "operand_types.h"

// Loads four 8 x 8 matrices of 16-bit values. Lane l names row l % 8 of matrix l / 8, 16 bytes of
// shared memory, and gets word l % 4 of row l / 4 of each matrix.
DEVICE void load_matrices(u32 (&words)[4], const u8* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(static_cast<u32>(__cvta_generic_to_shared(row)))
                 : "memory");
}

// D[16 x 8] += A[16 x 16] * B[16 x 8], with A and B in one format. A and D are laid out as one
// warp's share of a wgmma (sm90.h). With g = lane / 4 and t = lane % 4, b[0] holds column g at
// k = 2t and 2t + 1, and b[1] the same 8 further on. In TF32 a word is one value, so k is half as
// long.
template <ElementFormat Operands>
DEVICE void mma(float* d, const u32* a, const u32* b) {
#if __CUDA_ARCH__ >= 800
#define MMA(shape, type)                                                                           \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                            \
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                                    \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                           \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (Operands == ElementFormat::F32) {
        MMA("m16n8k8", "tf32");
    } else if constexpr (Operands == ElementFormat::BF16) {
        MMA("m16n8k16", "bf16");
    } else {
        MMA("m16n8k16", "f16");
    }
#else
    static_assert(Operands == ElementFormat::F16, "BF16 and TF32 need sm_80");
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
            "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
    }
#endif
}
