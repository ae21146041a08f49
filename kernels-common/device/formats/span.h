// What every quantized format decodes to, and the loads that decoders share.
//
// A span is 64 consecutive weights of a row, in four groups of 16:
//
//     weight[16 * g + i] = scales[g] * (quant[16 * g + i] - Format::zero_point) - minimums[g]
//
// with each quant a byte, unsigned unless the format has_signs. Integer kernels multiply the quants
// as they are; tensor-core kernels dequantize them in registers. One lane decodes a whole span, so
// it unpacks each scale once.
//
// A format is a struct that derives from Blocks and defines
//
//     static Span decode(const u8* row, u32 span)
//
// A format with blocks of 32 reads two, so at the end of a row its caller supplies a second block.
// A block of zero bytes decodes to finite weights in every format.
//
// The block layouts and codebooks are those of ggml (MIT licence, the ggml authors).
#pragma once

#include "common.h"

constexpr int SPAN_WEIGHTS = 64;
constexpr int GROUP_WEIGHTS = 16;
constexpr int SPAN_GROUPS = SPAN_WEIGHTS / GROUP_WEIGHTS;

// A scale or minimum, as the block's float times the group's integer. The integer is 1 in formats
// that have none. A kernel may apply it to integer sums, and the float once for a whole block.
struct Scale {
    float unit = 0.0f;
    i32 multiple = 1;

    DEVICE float value() const {
        return unit * multiple;
    }
};

struct Span {
    u32 quants[SPAN_WEIGHTS / 4];
    // If the format is_interleaved, the same quants as look_up_nibbles first has them. Dequantizing
    // takes them from here, and the work of ordering them is then compiled away.
    u32 interleaved[SPAN_WEIGHTS / 4];
    Scale scales[SPAN_GROUPS];
    Scale minimums[SPAN_GROUPS];

    // Sets the scale and minimum of the 32 weights of half 0 or 1.
    DEVICE void set_half(int half, Scale scale, Scale minimum = {}) {
        scales[2 * half] = scales[2 * half + 1] = scale;
        minimums[2 * half] = minimums[2 * half + 1] = minimum;
    }
};

template <int N>
struct Words {
    u32 at[N];
};

// Loads N words from an address that is a multiple of `Alignment`. Below an alignment of 4 it reads
// the aligned words that the bytes touch, and no others. Each word is shifted right by `shift`,
// from 0 to 7, which is free where words need realigning; the bits shifted in are unspecified. The
// address is `skipped` words after `start`, so that loads from one start share their realignment.
template <int N, int Alignment>
DEVICE Words<N> load_words(const u8* start, u32 shift = 0, u32 skipped = 0) {
    Words<N> words;
    if constexpr (Alignment >= 4) {
        constexpr int width = lesser(Alignment / 4, N & -N);
#pragma unroll
        for (int i = 0; i < N; i += width) {
            const auto loaded =
                *reinterpret_cast<const Vector<u32, width>*>(start + 4 * (skipped + i));
#pragma unroll
            for (int j = 0; j < width; ++j) {
                words.at[i + j] = loaded.at[j] >> shift;
            }
        }
    } else {
        const u32 skew = misalignment(start);
        const u32* aligned = reinterpret_cast<const u32*>(start - skew) + skipped;
        u32 low = aligned[0];
#pragma unroll
        for (int i = 0; i < N; ++i) {
            // With no skew the last word is not needed. Reading the one before again spares a
            // branch.
            const u32 high = aligned[i + 1 < N ? i + 1 : i + (skew + 3) / 4];
            words.at[i] = funnel_right(low, high, 8 * skew + shift);
            low = high;
        }
    }
    return words;
}

DEVICE u32 load_u16(const u8* bytes) {
    return *reinterpret_cast<const u16*>(bytes);
}
DEVICE float load_half(const u8* bytes) {
    return half_to_float(load_u16(bytes));
}

DEVICE u32 byte_of(u32 word, int index) {
    return word >> 8 * index & 0xff;
}

// As `byte_of`, in one instruction that the compiler cannot merge with a table's stride into three.
DEVICE u32 index_of(u32 word, int index) {
    return select_bytes(word, 0, 0x4440 + index);
}

// The facts about a format that kernels need, with the commonest answers.
template <int Elements, int Bytes>
struct Blocks {
    static constexpr int block_elements = Elements;
    static constexpr int block_bytes = Bytes;
    // What the blocks of a packed tensor are aligned to.
    static constexpr int alignment = (Bytes | 16) & -(Bytes | 16);

    static constexpr int zero_point = 0;
    // Whether the quants are signed.
    static constexpr bool has_signs = false;
    static constexpr bool has_minimum = false;
    // Whether the two groups of each 32 weights differ in scale or minimum.
    static constexpr bool scales_by_group = false;
    static constexpr bool is_interleaved = false;
    // If not 0, the quants are bare nibbles, and each high one lies so many words after its low
    // one.
    static constexpr int nibble_distance = 0;
    // A scale's unit is an FP16 number divided by this, or if it is 0, any F32 number.
    static constexpr int unit_divisor = 1;
};

// A format with blocks of 32 defines decode_block(block, half, span), for one half of a span.
template <typename Format, int Bytes>
struct HalfSpanBlocks : Blocks<32, Bytes> {
    static DEVICE Span decode(const u8* row, u32 index) {
        Span span;
        Format::decode_block(row + 2 * Bytes * index, 0, span);
        Format::decode_block(row + 2 * Bytes * index + Bytes, 1, span);
        return span;
    }
};

// Weight `index` of a span.
template <typename Format>
DEVICE float span_weight(const Span& span, int index) {
    const u8 byte = span.quants[index / 4] >> 8 * (index % 4);
    const int quant = Format::has_signs ? static_cast<i8>(byte) : byte;
    const int group = index / GROUP_WEIGHTS;
    const float scaled = span.scales[group].value() * (quant - Format::zero_point);
    return Format::has_minimum ? scaled - span.minimums[group].value() : scaled;
}

// Decodes a span of a row of `depth` weights in global memory. Past the end of the row its last
// block repeats.
template <typename Format>
DEVICE Span load_span(u64 row, u32 index, u32 depth) {
    const u8* const blocks = global<const u8>(row);
    if constexpr (Format::block_elements == SPAN_WEIGHTS / 2) {
        Span span;
#pragma unroll
        for (u32 half = 0; half < 2; ++half) {
            const u32 block = lesser(2 * index + half, depth / Format::block_elements - 1);
            Format::decode_block(blocks + block * Format::block_bytes, half, span);
        }
        return span;
    } else {
        return Format::decode(blocks, lesser(index, depth / SPAN_WEIGHTS - 1));
    }
}
