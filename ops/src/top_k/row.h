// TOP_K's view of its input: rows of values, read as keys that compare like integers.
#pragma once

#include "common.h"
#include "top_k/args.h"

// Below the key of every value. It fills the places that lie outside a row.
constexpr u32 NO_KEY = 0;

// The bits of the value whose key is 1.
constexpr u32 LEAST_VALUE = 0xffffffff;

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

    // The values at `Count` places from the start of a group. Outside the row they are LEAST_VALUE.
    template <int Count>
    DEVICE void load(u32 place, u32 (&values)[Count]) const {
        if (place >= begin && place + Count <= end) {
            load_words<Count>(origin + place, values);
            return;
        }
#pragma unroll
        for (int i = 0; i < Count; ++i) {
            values[i] = LEAST_VALUE;
        }
        if (place < end) {
            const u32* source = origin + place;
#pragma unroll
            for (int i = 0; i < Count; ++i) {
                if (holds(place + i)) {
                    values[i] = source[i];
                }
            }
        }
    }

    DEVICE bool holds(u32 place) const {
        return place - begin < end - begin;
    }
};
