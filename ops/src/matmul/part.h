// Launches in which several matmuls of one input each have a run of blocks.
#pragma once

#include "matmul/operands.h"
#include "matmul/part_args.h"

// The last of the parts that starts at or before `place`.
template <u32 Parts>
DEVICE u32 find_part(const u32 (&starts)[Parts], u32 place) {
    u32 index = 0;
#pragma unroll
    for (u32 i = 1; i < Parts; ++i) {
        index += place >= starts[i];
    }
    return index;
}

// What a part leaves out is constant here, which removes the code for planes and routes.
DEVICE MatmulArgs as_matmul(const PartArgs& part) {
    MatmulArgs matmul = {};
    matmul.weights = {part.weights, {0, part.row_stride}};
    matmul.gate = part.gate;
    matmul.output = {part.output, {0, part.output_stride}};
    matmul.extra = {part.extra, {part.extra_strides[0], part.extra_strides[1]}};
    matmul.glu = part.glu;
    matmul.rows = part.rows;
    matmul.has_affine = part.has_affine;
    matmul.extra_is_gate = part.extra_is_gate;
    matmul.squares_relu = part.squares_relu;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        matmul.scales[side] = {part.scales[side], {part.scale_strides[side]}};
        matmul.biases[side] = {part.biases[side], {part.bias_strides[side]}};
    }
    return matmul;
}
