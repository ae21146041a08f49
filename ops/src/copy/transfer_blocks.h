// Transfers into and out of quantized formats.
#pragma once

#include "copy/transfer.h"
#include "formats/all.h"
#include "formats/encode.h"

// From any floating-point format. An item is a block.
template <typename Format>
DEVICE void encode_items(const TransferArgs& args) {
    Position from, to;
    if (!begin_transfer(args, from, to)) {
        return;
    }
    BlockValues values;
#pragma unroll
    for (int i = 0; i < ENCODED_VALUES; ++i) {
        values[i] = load_element(args.source.elements, from, i);
    }
    encode_block(Format{}, values, global<u16>(address_at(args.destination.elements.view, to)));
}

// To F32. An item is a span, or a block where that is shorter: a row may hold an odd number.
template <typename Format>
DEVICE void decode_items(const TransferArgs& args) {
    constexpr int width = lesser(Format::block_elements, SPAN_WEIGHTS);
    Position from, to;
    if (!begin_transfer(args, from, to)) {
        return;
    }
    const View& source = args.source.elements.view;
    Span span;
    if constexpr (width < SPAN_WEIGHTS) {
        Format::decode_block(global<const u8>(address_at(source, from)), 0, span);
    } else {
        // An item is at most a block, so i0 counts items.
        const u64 block = from.i0 / (Format::block_elements / width);
        const u8* bytes = global<const u8>(address_at(source, {block, from.i1, from.i2, from.i3}));
        span = Format::decode(bytes, from.i0 % (Format::block_elements / width));
    }
    const View& destination = args.destination.elements.view;
    const u64 first = address_at(destination, to);
#pragma unroll
    for (int i = 0; i < width; ++i) {
        *global<float>(first + i * destination.strides[0]) = span_weight<Format>(span, i);
    }
}
