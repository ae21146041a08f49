// The matrix instruction of Xe2 and Xe-HPC, from cl_intel_subgroup_matrix_multiply_accumulate.
//
// A sub-group of 16 adds A (8 x 16) times B (16 x 16) to C (8 x 16). Lane l holds:
//
//     column l of A   element m is row m
//     column l of B   word i is rows 2i and 2i + 1, the first in the low half
//     column l of C   element m is row m
#pragma once

#include "formats/floats.h"

constexpr u32 XMX_ROWS = 8;
constexpr u32 XMX_DEPTH = 16;
static_assert(WARP_SIZE == 16, "other sizes of sub-group are undefined behaviour");

using XmxA = Vector<u16, XMX_ROWS>;
using XmxB = Vector<u32, XMX_DEPTH / 2>;
using XmxC = Vector<float, XMX_ROWS>;

BUILTIN __attribute__((convergent)) Packed<float, 8>
    intel_sub_group_f16_f16_matrix_mad_k16(Packed<i16, 8>, Packed<i32, 8>, Packed<float, 8>);
BUILTIN __attribute__((convergent)) Packed<float, 8>
    intel_sub_group_bf16_bf16_matrix_mad_k16(Packed<i16, 8>, Packed<i32, 8>, Packed<float, 8>);

// A specialisation constant, which the plugin sets for the CPU device. Each driver drops the branch
// that it does not take.
DEVICE bool lacks_xmx() {
    return __spirv_SpecConstant(0, false);
}

// What the extension defines the instruction to do, so that the kernel can be tested on a CPU.
template <typename Half>
DEVICE XmxC emulate_xmx(XmxA a, XmxB b, XmxC c) {
    float widened[XMX_ROWS];
#pragma unroll
    for (u32 m = 0; m < XMX_ROWS; ++m) {
        widened[m] = Half::widen(a.at[m]);
    }
#pragma unroll 1
    for (u32 k = 0; k < XMX_DEPTH; ++k) {
        const float own = Half::widen(b.at[k / 2] >> 16 * (k % 2));
#pragma unroll
        for (u32 m = 0; m < XMX_ROWS; ++m) {
            c.at[m] = fmaf(shuffle(widened[m], k), own, c.at[m]);
        }
    }
    return c;
}

template <bool Brain>
DEVICE XmxC multiply_xmx(XmxA a, XmxB b, XmxC c) {
    if (lacks_xmx()) {
        return Brain ? emulate_xmx<BF16>(a, b, c) : emulate_xmx<F16>(a, b, c);
    }
    const auto rows = __builtin_bit_cast(Packed<i16, 8>, a);
    const auto columns = __builtin_bit_cast(Packed<i32, 8>, b);
    const auto sums = __builtin_bit_cast(Packed<float, 8>, c);
    return __builtin_bit_cast(XmxC,
                              Brain ? intel_sub_group_bf16_bf16_matrix_mad_k16(rows, columns, sums)
                                    : intel_sub_group_f16_f16_matrix_mad_k16(rows, columns, sums));
}
