// IQ4_NL: 32 weights in 18 bytes.   | d: f16 | 16 bytes of nibbles |   weight = d * codebook[q]
#pragma once

#include "nibbles.h"

DEVICE constexpr Codebook iq4_codebook() {
    return {{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}};
}

struct IQ4_NL : HalfSpanBlocks<IQ4_NL, 18> {
    static constexpr bool has_signs = true;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        iq4_codebook().look_up(load_words<4, alignment>(block + 2), span.quants + 8 * half);
        span.set_half(half, load_half(block));
    }
};
