// Signs for the IQ2 and IQ3 formats, whose codebooks hold magnitudes.
//
// Decoding these is bound by the integer pipe, so all that can be is done by multiplying.
#pragma once

#include "nibbles.h"

// Moves each of the low eight bits to bit 2 of a nibble, where it makes select_bytes take from its
// second word. Bits 8 to 11 are ignored, and the rest must be zero.
DEVICE u32 sign_nibbles(u32 signs) {
    const u32 fours = signs * 0x1001 & 0x000f000f;
    const u32 twos = fours * 0x41 & 0x03030303;
    return twos * 0x24 & 0x44444444;
}

// Eight quants: the levels that the nibbles of two entries name, with their signs.
DEVICE void signed_levels(ByteTable levels, u32 first, u32 second, u32 signs, u32* quants) {
    const u32 selectors = sign_nibbles(signs) | 0x32103210;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
        const u32 plus =
            select_bytes(in_register(levels.low), levels.high, i == 0 ? first : second);
        // No level is zero, so every byte borrows.
        quants[i] = select_bytes(plus, 0x01010100 - plus, selectors >> 16 * i);
    }
}

// Eight signs from the low seven bits. The eighth makes the number of negative weights even.
DEVICE u32 even_signs(u32 bits) {
    bits &= 0x7f;
    return bits + 128 * count_ones(bits);
}
