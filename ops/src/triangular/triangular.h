// Triangular and diagonal matrices.
#pragma once

#include "common/singles.h"
#include "triangular/args.h"

// An item is an element.
DEVICE void band(const BandArgs& args) {
    const Position at = locate_item(args.shape);
    if (begin_item(args.shape)) {
        const i32 diagonal = static_cast<i32>(at.i0) - static_cast<i32>(at.i1);
        const bool is_kept = diagonal >= args.diagonals[0] && diagonal <= args.diagonals[1];
        store_element(args.output, at, is_kept ? load_element(args.input, at) : 0.0f);
    }
}

// Forward substitution. A thread takes a column, and reads back what it has solved so far.
DEVICE void solve_lower(const SolveArgs& args) {
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    const auto element = [&](const View& view, u64 column, u64 row) -> float& {
        return single_at(view, {column, row, at.i2, at.i3});
    };
    for (u32 row = 0; row < args.rows; ++row) {
        float known = 0.0f;
#pragma unroll 4
        for (u32 i = 0; i < row; ++i) {
            known = fmaf(element(args.matrix, i, row), element(args.output, at.i0, i), known);
        }
        element(args.output, at.i0, row) =
            (element(args.right, at.i0, row) - known) / element(args.matrix, row, row);
    }
}
