// The matrix instruction of Xe2 and Xe-HPC, from cl_intel_subgroup_matrix_multiply_accumulate.
//
// A sub-group of 16 adds A (8 x 16) times B (16 x 16) to C (8 x 16). Lane l holds:
//
//     column l of A   element m is row m
//     column l of B   word i is rows 2i and 2i + 1, the first in the low half
//     column l of C   element m is row m
#pragma once

#include "formats/floats.h"

// kernels-hip's matrix.h says what each name means.
constexpr u32 MATRIX_ROWS = 8;
constexpr u32 MATRIX_COLUMNS = 16;
constexpr u32 MATRIX_PARTS = 1;
constexpr u32 MATRIX_SUMS = MATRIX_ROWS;
constexpr u32 MATRIX_PIECES = 2;
constexpr bool MATRIX_DROPS_SUBNORMALS = false;
static_assert(WARP_SIZE == MATRIX_COLUMNS, "other sizes of sub-group are undefined behaviour");

using MatrixRows = Vector<u16, MATRIX_ROWS>;
using MatrixColumns = Vector<u32, 4 * MATRIX_PIECES>;
using MatrixSums = Packed<float, MATRIX_SUMS>;

DEVICE u32 matrix_part() {
    return 0;
}
DEVICE u32 matrix_row(u32 sum) {
    return sum;
}
DEVICE u32 matrix_slot(u32 row) {
    return row;
}

template <typename Locate>
DEVICE MatrixRows load_rows(Locate locate) {
    MatrixRows column;
#pragma unroll
    for (u32 row = 0; row < MATRIX_ROWS; ++row) {
        const u8* const piece = locate(row, 0, lane_index() / 8);
        column.at[row] = reinterpret_cast<const u16*>(piece)[lane_index() % 8];
    }
    return column;
}

DEVICE MatrixColumns make_columns(MatrixColumns own) {
    return own;
}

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
DEVICE MatrixSums emulate_xmx(MatrixRows a, MatrixColumns b, MatrixSums c) {
    float dequantized[MATRIX_ROWS];
#pragma unroll
    for (u32 m = 0; m < MATRIX_ROWS; ++m) {
        dequantized[m] = Half::dequantize(a.at[m]);
    }
#pragma unroll 1
    for (u32 k = 0; k < 8 * MATRIX_PIECES; ++k) {
        const float own = Half::dequantize(b.at[k / 2] >> 16 * (k % 2));
#pragma unroll
        for (u32 m = 0; m < MATRIX_ROWS; ++m) {
            c[m] = fmaf(shuffle(dequantized[m], k), own, c[m]);
        }
    }
    return c;
}

template <bool Bf16>
DEVICE MatrixSums multiply(MatrixRows a, MatrixColumns b, MatrixSums c) {
    if (lacks_xmx()) {
        return Bf16 ? emulate_xmx<BF16>(a, b, c) : emulate_xmx<F16>(a, b, c);
    }
    const auto rows = __builtin_bit_cast(Packed<i16, 8>, a);
    const auto columns = __builtin_bit_cast(Packed<i32, 8>, b);
    return Bf16 ? intel_sub_group_bf16_bf16_matrix_mad_k16(rows, columns, c)
                : intel_sub_group_f16_f16_matrix_mad_k16(rows, columns, c);
}
