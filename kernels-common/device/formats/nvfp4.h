// NVFP4: 64 weights in 36 bytes, with an unsigned E4M3 scale s for each 16; weight = s * q.
//
//     | 4 x s | 4 x 8 bytes of E2M1 nibbles |
#pragma once

#include "mxfp4.h"

struct NVFP4 : Blocks<64, 36> {
    static constexpr int zero_point = 128;
    static constexpr bool scales_by_group = true;

    static DEVICE Span decode(const u8* row, u32 index) {
        const u8* block = row + index * block_bytes;
        const u32 scales = load_words<1, alignment>(block).at[0];
        Span span;
#pragma unroll
        for (int group = 0; group < SPAN_GROUPS; ++group) {
            look_up_e2m1(load_words<2, alignment>(block + 4 + 8 * group), span, 4 * group);
            // Laid in an FP16 the scale is 256 times too small. ggml reads its NaN as zero.
            const u32 scale = byte_of(scales, group);
            span.scales[group] = {scale == 0x7f ? 0.0f
                                                : 128.0f * half_to_float((scale & 0x7f) << 7)};
        }
        return span;
    }
};
