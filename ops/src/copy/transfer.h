// Moves item i of one tensor to item i of another. Either may have its rows picked by indices, so
// these kernels serve CPY, GET_ROWS and SET_ROWS, and with small changes REPEAT and ADD_ID. Threads
// are dealt items rather than rows, which keeps them all busy on the one-element rows of a
// transposed V cache.
#pragma once

#include "common/items.h"
#include "copy/args.h"

// Finds this thread's item at one end. False if its index is outside the tensor.
DEVICE bool locate_end(const TransferEnd& end, Position& at) {
    at = locate_item(end.shape);
    if (end.indices.address == 0) {
        return true;
    }
    const Extent* extents = end.index_shape.extents;
    const u64 address =
        address_at(end.indices, {at.i1, modulo(at.i2, extents[1]), modulo(at.i3, extents[2]), 0});
    at.i1 = end.index_bytes == 8 ? *global<const i64>(address) : *global<const i32>(address);
    return at.i1 < end.rows;
}

// Starts a kernel, and says whether this thread has an item to move. If the source has no such row,
// it clears the item instead.
DEVICE bool begin_transfer(const TransferArgs& args, Position& from, Position& to) {
    if (!begin_item(args.source.shape) || !locate_end(args.destination, to)) {
        return false;
    }
    if (locate_end(args.source, from)) {
        return true;
    }
    const Elements& elements = args.destination.elements;
#pragma unroll 1
    for (u32 i = 0; i < args.destination.shape.blocks * elements.block_bytes; ++i) {
        const u64 offset = i / elements.block_bytes * elements.view.strides[0];
        global<u8>(address_at(elements.view, to) + offset)[i % elements.block_bytes] = 0;
    }
    return false;
}

template <typename Piece>
DEVICE void copy_pieces(u64 source, u64 destination, u32 bytes) {
#pragma unroll 1
    for (u32 done = 0; done < bytes; done += sizeof(Piece)) {
        *global<Piece>(destination + done) = *global<const Piece>(source + done);
    }
}

DEVICE void copy_bytes(const ItemSize& size, u64 source, u64 destination) {
    if (size.piece_bytes == 16) {
        copy_pieces<Vector<u32, 4>>(source, destination, size.bytes);
    } else if (size.piece_bytes >= 4) {
        copy_pieces<u32>(source, destination, size.bytes);
    } else if (size.piece_bytes == 2) {
        copy_pieces<u16>(source, destination, size.bytes);
    } else {
        copy_pieces<u8>(source, destination, size.bytes);
    }
}

// Between tensors of one format. An item is a block, or a 16-byte vector of elements.
DEVICE void copy_item(const TransferArgs& args, const Position& from, const Position& to) {
    copy_bytes(args.size, address_at(args.source.elements.view, from),
               address_at(args.destination.elements.view, to));
}

DEVICE void copy_items(const TransferArgs& args) {
    Position from, to;
    if (begin_transfer(args, from, to)) {
        copy_item(args, from, to);
    }
}

// Tiles the destination with the source.
DEVICE void repeat_items(const TransferArgs& args) {
    const ItemShape& shape = args.destination.shape;
    if (begin_item(shape)) {
        copy_item(args, locate_item(shape, &args.source.shape), locate_item(shape));
    }
}

// Between floating-point formats. An item is an element.
DEVICE void convert_items(const TransferArgs& args) {
    Position from, to;
    if (begin_transfer(args, from, to)) {
        store_element(args.destination.elements, to, load_element(args.source.elements, from));
    }
}

// Between I32 and a floating-point format. An item is an element. Fractions are dropped.
DEVICE void cast_items(const TransferArgs& args) {
    const Elements &source = args.source.elements, &destination = args.destination.elements;
    Position from, to;
    if (!begin_transfer(args, from, to)) {
        return;
    }
    if (source.format == ElementFormat::Other) {
        store_element(destination, to,
                      static_cast<float>(*global<const i32>(address_at(source.view, from))));
    } else {
        const float value = load_element(source, from);
        *global<i32>(address_at(destination.view, to)) =
            round_to_int(value < 0 ? -floorf(-value) : floorf(value));
    }
}

// An item is an element. An index outside the table adds nothing.
DEVICE void add_rows(const AddRowsArgs& args) {
    const TransferEnd& output = args.rows.destination;
    if (!begin_item(output.shape)) {
        return;
    }
    const Position at = locate_item(output.shape);
    float value = load_element(args.left, at);
    if (Position from; locate_end(args.rows.source, from)) {
        value += load_element(args.rows.source.elements, from);
    }
    store_element(output.elements, at, value);
}
