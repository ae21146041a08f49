// AMD's 16 x 16 matrix instructions, WMMA on RDNA and MFMA on CDNA, behind one interface.
//
// Lane l belongs to row or column l % 16 of each operand, and to part l / 16 of k. One `multiply`
// sums over eight values of k from each part. Both operands order k alike, so the order in which an
// instruction takes them does not matter. The layouts are those that AMD's matrix instruction
// calculator gives:
//
//              a lane supplies             its sum v is in row
//     RDNA 3   the values of both parts    2v + part
//     RDNA 4   its own part's              8 part + v
//     CDNA     its own part's              4 part + v
#pragma once

#include "common.h"

constexpr u32 MATRIX_ROWS = 16;
constexpr u32 MATRIX_COLUMNS = 16;
constexpr u32 MATRIX_PARTS = WARP_SIZE / MATRIX_COLUMNS;
constexpr u32 MATRIX_SUMS = MATRIX_ROWS / MATRIX_PARTS;
// The pieces of eight values that one `multiply` takes from each part.
constexpr u32 MATRIX_PIECES = 1;
// Whether it reads subnormal inputs as zero.
#if defined(MATRIX_MFMA_CDNA2)
constexpr bool MATRIX_DROPS_SUBNORMALS = true;
#else
constexpr bool MATRIX_DROPS_SUBNORMALS = false;
#endif

// A lane's share of a result, all in column l % 16.
using MatrixSums = Packed<float, MATRIX_SUMS>;

DEVICE u32 matrix_part() {
    return lane_index() / MATRIX_COLUMNS;
}

// This lane's row of one part.
template <typename Locate>
DEVICE Vector<u32, 4> load_part(Locate locate, u32 part) {
    return *reinterpret_cast<const Vector<u32, 4>*>(locate(lane_index() % MATRIX_ROWS, part, 0));
}

// `Count` values of type T, from word `first` on.
template <typename T, int Count, int Words>
DEVICE Packed<T, Count> operand(const Vector<u32, Words>& fragment, int first = 0) {
    Vector<u32, Count / 2> words;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
        words.at[i] = fragment.at[first + i];
    }
    return __builtin_bit_cast(Packed<T, Count>, words);
}

#if defined(MATRIX_WMMA_RDNA3)

using Fragment = Vector<u32, 8>;

DEVICE u32 matrix_row(u32 sum) {
    return 2 * sum + matrix_part();
}
// The inverse: `MATRIX_SUMS * part + sum` of the lanes that have a row.
DEVICE u32 matrix_slot(u32 row) {
    return row % 2 * MATRIX_SUMS + row / 2;
}

// The left operand, where `locate(row, part, piece)` points at eight values.
template <typename Locate>
DEVICE Fragment load_rows(Locate locate) {
    const Vector<u32, 4> parts[2] = {load_part(locate, 0), load_part(locate, 1)};
    return __builtin_bit_cast(Fragment, parts);
}

// The right operand, from the values that each lane has made for its own part.
DEVICE Fragment make_columns(Vector<u32, 4> own) {
    Fragment fragment;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const u32 other =
            __builtin_amdgcn_permlanex16(0u, own.at[i], 0x76543210, 0xfedcba98, false, true);
        fragment.at[i] = matrix_part() == 0 ? own.at[i] : other;
        fragment.at[4 + i] = matrix_part() == 0 ? other : own.at[i];
    }
    return fragment;
}

template <bool Bf16>
DEVICE MatrixSums multiply(const Fragment& rows, const Fragment& columns, MatrixSums sums) {
    if constexpr (Bf16) {
        return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(operand<i16, 16>(rows),
                                                           operand<i16, 16>(columns), sums);
    } else {
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(operand<_Float16, 16>(rows),
                                                          operand<_Float16, 16>(columns), sums);
    }
}

#else

using Fragment = Vector<u32, 4>;

DEVICE u32 matrix_row(u32 sum) {
    return MATRIX_SUMS * matrix_part() + sum;
}
DEVICE u32 matrix_slot(u32 row) {
    return row;
}

template <typename Locate>
DEVICE Fragment load_rows(Locate locate) {
    return load_part(locate, matrix_part());
}

DEVICE Fragment make_columns(Vector<u32, 4> own) {
    return own;
}

#if defined(MATRIX_WMMA_RDNA4)

template <bool Bf16>
DEVICE MatrixSums multiply(const Fragment& rows, const Fragment& columns, MatrixSums sums) {
    if constexpr (Bf16) {
        return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(operand<i16, 8>(rows),
                                                                 operand<i16, 8>(columns), sums);
    } else {
        return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(
            operand<_Float16, 8>(rows), operand<_Float16, 8>(columns), sums);
    }
}

#else

template <bool Bf16>
DEVICE MatrixSums multiply(const Fragment& rows, const Fragment& columns, MatrixSums sums) {
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
        if constexpr (!Bf16) {
            sums = __builtin_amdgcn_mfma_f32_16x16x16f16(operand<_Float16, 4>(rows, word),
                                                         operand<_Float16, 4>(columns, word), sums,
                                                         0, 0, 0);
        } else {
#if defined(MATRIX_MFMA_CDNA1)
#pragma unroll
            for (int i = word; i < word + 2; ++i) {
                sums = __builtin_amdgcn_mfma_f32_16x16x8bf16(
                    operand<i16, 2>(rows, i), operand<i16, 2>(columns, i), sums, 0, 0, 0);
            }
#else
            sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(
                operand<i16, 4>(rows, word), operand<i16, 4>(columns, word), sums, 0, 0, 0);
#endif
        }
    }
    return sums;
}

#endif
#endif

using MatrixRows = Fragment;
using MatrixColumns = Fragment;
