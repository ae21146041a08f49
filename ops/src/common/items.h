// What the small ops share. A thread handles one item: a run of neighbouring elements of a row.
#pragma once

#include "common.h"
#include "common/args.h"
#include "formats/f8_e4m3.h"
#include "formats/floats.h"

// A place in a tensor. i0 counts blocks, which are single elements unless the format is quantized.
struct Position {
    u64 i0, i1;
    u32 i2, i3;
};

DEVICE u32 quotient(u32 dividend, const Extent& extent) {
    return (multiply_high(dividend, extent.multiplier) + dividend) >> extent.shift;
}
DEVICE u32 modulo(u32 dividend, const Extent& extent) {
    return dividend - quotient(dividend, extent) * extent.length;
}

DEVICE u32 own_item() {
    return block_index() * thread_count() + thread_index();
}

// Starts a kernel, and says whether this thread has an item.
DEVICE bool begin_item(const ItemShape& shape) {
    pdl_launch_dependents();
    pdl_wait();
    return own_item() < shape.count;
}

// Where an item starts. If `repeated` is smaller than `shape`, it repeats to fill it.
DEVICE Position locate(u32 item, const ItemShape& shape, const ItemShape* repeated = nullptr) {
    u32 at[4];
    u32 rest = item;
#pragma unroll
    for (int d = 0; d < 4; ++d) {
        at[d] = d < 3 ? modulo(rest, shape.extents[d]) : rest;
        rest = quotient(rest, shape.extents[d]);
        if (repeated) {
            at[d] = modulo(at[d], repeated->extents[d]);
        }
    }
    return {u64{at[0]} * shape.blocks, at[1], at[2], at[3]};
}

DEVICE Position locate_item(const ItemShape& shape, const ItemShape* repeated = nullptr) {
    return locate(own_item(), shape, repeated);
}

DEVICE u64 address_at(const View& view, const Position& at) {
    return row_address(view, at.i1, at.i2, at.i3) + at.i0 * view.strides[0];
}

template <typename Format>
DEVICE typename Format::Storage& stored_at(u64 address) {
    return *global<typename Format::Storage>(address);
}

// Reads the element `step` places along the row from `at`.
DEVICE float load_element(const Elements& tensor, const Position& at, u32 step = 0) {
    const u64 address = address_at(tensor.view, at) + step * tensor.view.strides[0];
    switch (tensor.format) {
    case ElementFormat::F32:
        return stored_at<F32>(address);
    case ElementFormat::F16:
        return F16::dequantize(stored_at<F16>(address));
    case ElementFormat::BF16:
        return BF16::dequantize(stored_at<BF16>(address));
    default:
        return F8_E4M3::dequantize(stored_at<F8_E4M3>(address));
    }
}

DEVICE void store_element(const Elements& tensor, const Position& at, float value) {
    const u64 address = address_at(tensor.view, at);
    switch (tensor.format) {
    case ElementFormat::F32:
        stored_at<F32>(address) = value;
        break;
    case ElementFormat::F16:
        stored_at<F16>(address) = F16::convert(value);
        break;
    case ElementFormat::BF16:
        stored_at<BF16>(address) = BF16::convert(value);
        break;
    default:
        stored_at<F8_E4M3>(address) = F8_E4M3::convert(value);
    }
}
