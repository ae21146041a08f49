// Unpacking that formats with four bits per weight share.
#pragma once

#include "span.h"

constexpr u32 LOW_NIBBLES = 0x0f0f0f0f;

// The low nibbles of N words become the first 4N quants, and the high nibbles the next 4N.
template <int N>
DEVICE void split_nibbles(const Words<N>& packed, u32* quants) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
        quants[i] = packed.at[i] & LOW_NIBBLES;
        quants[N + i] = packed.at[i] >> 4 & LOW_NIBBLES;
    }
}

// Eight bytes for select_bytes.
struct ByteTable {
    u32 low = 0;
    u32 high = 0;

    DEVICE constexpr ByteTable(const int (&values)[8]) {
        for (int i = 0; i < 4; ++i) {
            low |= static_cast<u32>(values[i]) << 8 * i;
            high |= static_cast<u32>(values[4 + i]) << 8 * i;
        }
    }
};

// As split_nibbles, but nibbles 0 to 7 stand for the magnitudes in `first` and 8 to 15 for those in
// `second`. One table's values are negative. The quants have a zero point of 128.
// `interleaved` gets them in the order of the nibbles: the first 16 bits of each word, then the
// rest.
template <bool FirstIsNegative, int N>
DEVICE void look_up_nibbles(ByteTable first, ByteTable second, const Words<N>& packed, u32* quants,
                            u32* interleaved) {
    const u32 first_low = in_register(first.low);
    const u32 second_low = in_register(second.low);
    const auto four = [&](u32 nibbles, u32 flipped) {
        const u32 a = select_or_zero(first_low, first.high, nibbles);
        const u32 b = select_or_zero(second_low, second.high, flipped);
        // In each byte one of the two is zero, so nothing carries.
        return FirstIsNegative ? 0x80808080 - a + b : 0x80808080 + a - b;
    };
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const u32 flipped = packed.at[i] ^ 0x88888888;
        const u32 low = four(packed.at[i], flipped);
        const u32 high = four(packed.at[i] >> 16, flipped >> 16);
        quants[i] = select_bytes(low, high, 0x6420);
        quants[N + i] = select_bytes(low, high, 0x7531);
        interleaved[i] = low;
        interleaved[N + i] = high;
    }
}

// Moves the low four bits of `bits` to bit 0 of a word's four bytes.
DEVICE u32 spread_bits(u32 bits) {
    return (bits & 0xf) * 0x00204081 & 0x01010101;
}

// Adds bit i of `bits` to quant i of 32, with a value of 16.
DEVICE void add_fifth_bits(u32 bits, u32* quants) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        const u32 four = index_of(bits >> 4 * (i % 2) & LOW_NIBBLES, i / 2);
        quants[i] |= four * 0x02040810 & 0x10101010;
    }
}
