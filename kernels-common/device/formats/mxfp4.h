// MXFP4: 32 weights in 17 bytes.   | e | 16 bytes of E2M1 nibbles |   weight = 2^(e - 127) * q
#pragma once

#include "nibbles.h"

// The quants are twice the E2M1 values, which makes them integers.
template <int N>
DEVICE void look_up_e2m1(const Words<N>& packed, Span& span, int first_word) {
    constexpr ByteTable doubled = {{0, 1, 2, 3, 4, 6, 8, 12}};
    look_up_nibbles<false>(doubled, doubled, packed, span.quants + first_word,
                           span.interleaved + first_word);
}

struct MXFP4 : HalfSpanBlocks<MXFP4, 17> {
    static constexpr int zero_point = 128;
    static constexpr bool is_interleaved = true;
    static constexpr int unit_divisor = 0;

    static DEVICE Words<4> nibbles(const u8* block) {
        return load_words<4, alignment>(block + 1);
    }

    // 2^(e - 128), of which the two least are subnormal.
    static DEVICE float unit(const u8* block) {
        const u32 exponent = block[0];
        return bits_float(exponent >= 2 ? (exponent - 1) << 23 : (exponent + 1) << 21);
    }

    static DEVICE void decode_block(const u8* block, int half, Span& span) {
        look_up_e2m1(nibbles(block), span, 8 * half);
        span.set_half(half, {unit(block)});
    }
};
