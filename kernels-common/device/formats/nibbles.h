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

// Sixteen signed bytes, held in registers.
struct Codebook {
    u32 words[4];

    DEVICE constexpr Codebook(const int (&values)[16]) : words{} {
        for (int i = 0; i < 16; ++i) {
            words[i / 4] |= static_cast<u32>(values[i] & 0xff) << 8 * (i % 4);
        }
    }

    // As split_nibbles, but each nibble is an index into the codebook.
    template <int N>
    DEVICE void look_up(const Words<N>& packed, u32* quants) const {
#pragma unroll
        for (int i = 0; i < N; ++i) {
            // A byte select reaches 8 entries, so take both candidates and let bit 3 pick one.
            const u32 index = packed.at[i] & 0x77777777;
            const u32 pick = (packed.at[i] >> 1 & 0x44444444) | 0x32103210;
            const u32 first = four(index, pick);
            const u32 second = four(index >> 16, pick >> 16);
            quants[i] = select_bytes(first, second, 0x6420);
            quants[N + i] = select_bytes(first, second, 0x7531);
        }
    }

  private:
    DEVICE u32 four(u32 index, u32 pick) const {
        return select_bytes(select_bytes(words[0], words[1], index),
                            select_bytes(words[2], words[3], index), pick);
    }
};

// Moves the low four bits of `bits` to bit 0 of a word's four bytes.
DEVICE u32 spread_bits(u32 bits) {
    return (bits & 0xf) * 0x00204081 & 0x01010101;
}

// Adds bit i of `bits` to quant i of 32, with a value of 16.
DEVICE void add_fifth_bits(u32 bits, u32* quants) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
        quants[i] |= spread_bits(bits >> 4 * i) << 4;
    }
}
