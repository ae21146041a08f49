// TOP_K's view of its input: rows of values, read as keys that compare like integers.
#pragma once

#include "common.h"

// Below the key of every value. It fills the places that lie outside a row.
constexpr u32 NO_KEY = 0;

// The middle of the range, plus or minus the magnitude:
//
//   1 ... -NaN ... -inf ... 0x80000000 (-0 and +0) ... +inf ... +NaN ... 0xffffffff
DEVICE u32 key_of(u32 bits) {
    return static_cast<i32>(bits) < 0 ? 0u - bits : bits | 0x80000000u;
}

// `Count` words from a 16-byte boundary.
template <int Count>
DEVICE void load_words(const u32* source, u32* words) {
#pragma unroll
    for (int v = 0; v < Count / 4; ++v) {
        const Vector<u32, 4> vector = reinterpret_cast<const Vector<u32, 4>*>(source)[v];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            words[4 * v + i] = vector.at[i];
        }
    }
}

// The address of the launch's row `row`.
DEVICE u64 input_row(const TopKRows& rows, u32 row) {
    const u64 index = rows.first + row;
    if (index < rows.height) {
        return row_address(rows.input, index, 0, 0);
    }
    const u64 plane = index / rows.height;
    return row_address(rows.input, index % rows.height, plane % rows.depth, plane / rows.depth);
}

DEVICE u32* output_row(const TopKRows& rows, u32 row) {
    return global<u32>(rows.output) + (rows.first + row) * rows.k;
}

// A row, addressed by places that count from the aligned group in which it starts, so that wide
// loads serve any alignment:
//
//   place    0 . . begin . . . | . . . . . . . | . . end
//   column         0 1 2 ...
template <int Group>
struct Row {
    const u32* origin;
    u32 begin;
    u32 end;

    DEVICE Row(const TopKRows& rows, u32 row) {
        const u64 address = input_row(rows, row);
        begin = address / sizeof(u32) % Group;
        end = begin + rows.columns;
        origin = global<const u32>(address - begin * sizeof(u32));
    }

    // `Count` places inside the row, from the start of a group.
    template <int Count>
    DEVICE void load_inside(u32 place, u32* keys) const {
        load_words<Count>(origin + place, keys);
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            keys[i] = key_of(keys[i]);
        }
    }

    // Any `Count` places from the start of a group.
    template <int Count>
    DEVICE void load(u32 place, u32 (&keys)[Count]) const {
        if (place >= begin && place + Count <= end) {
            load_inside<Count>(place, keys);
        } else if (place >= end) {
#pragma unroll
            for (u32& key : keys) {
                key = NO_KEY;
            }
        } else {
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                const u32 nearest = lesser(greater(place + i, begin), end - 1);
                const u32 key = key_of(origin[nearest]);
                keys[i] = nearest == place + i ? key : NO_KEY;
            }
        }
    }
};
