// Signs for the IQ2 and IQ3 formats, whose codebooks hold magnitudes.
#pragma once

#include "nibbles.h"

// Four quants: the levels that four nibbles name, each negated if its bit in `signs` is set.
DEVICE u32 signed_levels(ByteTable levels, u32 nibbles, u32 signs) {
    const u32 magnitudes = select_bytes(in_register(levels.low), levels.high, nibbles);
    const u32 negated = spread_bits(signs);
    // No level is zero, so adding the one of a two's complement never carries.
    return (magnitudes ^ negated * 0xff) + negated;
}

// Eight signs from the low seven bits. The eighth makes the number of negative weights even.
DEVICE u32 even_signs(u32 bits) {
    bits &= 0x7f;
    return bits | (count_ones(bits) & 1) << 7;
}
