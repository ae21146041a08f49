// IQ4_NL: 32 weights in 18 bytes.   | d: f16 | 16 bytes of nibbles |   weight = d * codebook[q]
#pragma once

#include "nibbles.h"

template <int N>
DEVICE void look_up_iq4(const Words<N>& packed, Span& span, int first_word) {
    look_up_nibbles<true>({{127, 104, 83, 65, 49, 35, 22, 10}}, {{1, 13, 25, 38, 53, 69, 89, 113}},
                          packed, span.quants + first_word, span.interleaved + first_word);
}

struct IQ4_NL : HalfSpanBlocks<IQ4_NL, 18> {
    static constexpr int zero_point = 128;
    static constexpr bool is_interleaved = true;

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        look_up_iq4(load_words<4, alignment>(block + 2), span, 8 * half);
        span.set_half(half, {load_half(block)});
    }
};
