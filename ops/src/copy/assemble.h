// Tensors that are made of another and something more: CONCAT and PAD.
#pragma once

#include "copy/args.h"
#include "copy/transfer.h"

// An item is a block, or a 16-byte vector of elements.
DEVICE void concat_items(const ConcatArgs& args) {
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    const u32 d = args.dimension;
    const u64 along = d == 0 ? at.i0 : d == 1 ? at.i1 : d == 2 ? at.i2 : at.i3;
    const u64 source = along < args.first_length ? address_at(args.first, at)
                                                 : address_at(args.second, at) - args.second_start;
    copy_bytes(args.size, source, address_at(args.output, at));
}

// An item is an element.
DEVICE void pad(const PadArgs& args) {
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    u32 from[4] = {static_cast<u32>(at.i0), static_cast<u32>(at.i1), at.i2, at.i3};
    bool is_inside = true;
#pragma unroll
    for (int d = 0; d < 4; ++d) {
        const Extent& extent = args.input_shape.extents[d];
        from[d] -= args.before[d];
        const bool is_before = static_cast<i32>(from[d]) < 0;
        if (args.border == Border::Wrapped) {
            from[d] =
                is_before ? extent.length - 1 - modulo(~from[d], extent) : modulo(from[d], extent);
        } else if (args.border == Border::Mirrored && from[d] >= extent.length) {
            from[d] = (is_before ? 0 : 2 * (extent.length - 1)) - from[d];
        }
        is_inside &= from[d] < extent.length;
    }
    const Position source = {from[0], from[1], from[2], from[3]};
    store_element(args.output, at, is_inside ? load_element(args.input, source) : 0.0f);
}
