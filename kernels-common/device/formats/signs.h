// Signs for the IQ2 and IQ3 formats, whose codebooks hold magnitudes.
//
// Decoding these is bound by the integer pipe, so all that can be is done by multiplying.
#pragma once

#include "nibbles.h"
#include <dot.h>

// Moves each of the low eight bits to bit 2 of a nibble, where it makes select_bytes take from its
// second word. Bits 8 to 11 are ignored, and the rest must be zero.
DEVICE u32 sign_nibbles(u32 signs) {
    const u32 fours = signs * 0x1001 & 0x000f000f;
    const u32 twos = fours * 0x41 & 0x03030303;
    return twos * 0x24 & 0x44444444;
}

// Byte j of mask i is all ones if bit 4i + j of `signs` is set.
DEVICE Words<8> sign_masks(u32 signs) {
    Words<8> masks;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        // Two bytes, each beside its double. A shift then brings two neighbouring signs of each to
        // the top of those.
        const u32 twins = select_bytes(signs << 1, signs, half == 0 ? 0x5140 : 0x7362);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const u32 shift = i % 2 == 0 ? 4 : 0;
            masks.at[4 * half + i] =
                select_signs(twins << (shift + 2), twins << shift, i < 2 ? 0x5410 : 0x7632);
        }
    }
    return masks;
}

// As `even_signs`, for each seven of the low 28 bits.
DEVICE u32 four_even_signs(u32 bits) {
    bits &= 0x0fffffff;
    bits += (bits & 0x0fffc000) * 3;
    bits += bits & 0x3f803f80;
    // Each byte's top bit becomes the parity of the rest.
    u32 parities = bits ^ bits << 4;
    parities ^= parities << 2;
    parities ^= parities << 1;
    return bits | (parities & 0x80808080);
}

// The entry of a codebook whose offset in bytes is the dot product of `bytes` and `factors`. One
// instruction then picks an index out of a word, scales it and makes the address.
template <typename Entry>
DEVICE u32 look_up(const Entry* codebook, u32 bytes, u32 factors) {
    return table_entry(codebook, dot4_unsigned(bytes, factors, table_start(codebook)));
}

// Index `at` of four, whose low bytes are in `lows`. Its `TopBits` more bits are at the top of the
// same byte of `tops`.
template <int TopBits, typename Entry>
DEVICE u32 look_up_long(const Entry* codebook, u32 lows, u32 tops, int at) {
    constexpr u32 factors = sizeof(Entry) * (1 + (256 << TopBits));
    const u32 two = select_bytes(lows, tops, at < 2 ? 0x5140 : 0x7362);
    return look_up(codebook, two, factors << 16 * (at % 2));
}

// Eight signs from the low seven bits. The eighth makes the number of negative weights even.
DEVICE u32 even_signs(u32 bits) {
    bits &= 0x7f;
    return bits + 128 * count_ones(bits);
}
