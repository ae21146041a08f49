// The instructions that only the matmuls of few tokens use.
#pragma once

#include "platform.h"

// One of two FP16 numbers, twice. Written so, it becomes part of the multiply-add that reads it.
DEVICE u32 spread_half(u32 halves, int index) {
    u16 low, high;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(halves));
    u32 result;
    asm("mov.b32 %0, {%1, %1};" : "=r"(result) : "h"(index == 0 ? low : high));
    return result;
}

// The bits of `chosen` where the mask has ones, and elsewhere those of `others`. Written in C++,
// this is merged with a later mask into more instructions.
DEVICE u32 merge_bits(u32 chosen, u32 others, u32 mask) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(chosen), "r"(others), "r"(mask));
    return result;
}

// Counts one of `total` arrivals, and says whether it is the last, which leaves the counter at
// zero. Between block barriers, it shows the last block all that the others wrote before theirs.
DEVICE bool arrives_last(u32* counter, u32 total) {
    u32 earlier;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(counter), "r"(total - 1)
                 : "memory");
    return earlier == total - 1;
}

// As mma() in sm75.h, with FP16 sums: d[0] has row g, and d[1] row g + 8. It needs sm_80.
DEVICE void mma_halves(u32 (&d)[2], const u32* a, const u32* b) {
    asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
        "{%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
