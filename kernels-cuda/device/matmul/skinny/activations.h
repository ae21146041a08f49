// A block's slice of the activations, in FP16 in shared memory: [token][chunk][lane of a row].
#pragma once

#include "formats/span.h"
#include "matmul/convert.h"
#include "matmul/skinny/block.h"

// The B operand of one lane for one chunk. Its odd length in 16-byte units puts the lanes in
// different banks, and an odd number of chunks does that for neighbouring tokens.
struct alignas(16) HalfSpan {
    Vector<u32, 4> pieces[SPAN_WEIGHTS / 8];
    // In a chunk's first span: what undoes its scaling, and a share of the slice's squares.
    float scale;
    float squares;
};

using HalfChunk = HalfSpan[4];

DEVICE HalfChunk* token_halves(const SkinnyArgs& args, u32 token) {
    return reinterpret_cast<HalfChunk*>(shared_memory() + args.warps.length * args.ring_bytes +
                                        token * args.token_bytes);
}

// Four chunks of one token, which a warp converts with one scale.
struct Stretch {
    static constexpr u32 chunks = 4;
    static constexpr int pieces = 2 * chunks;
    Vector<float, 4> runs[pieces];

    // From `k` in `row`, with zeros from `end` on.
    DEVICE void load(u64 row, u32 k, u32 end) {
        const auto* const own = global<const Vector<float, 4>>(row) + k / 4 + lane_index();
        if (k + chunks * CHUNK_WEIGHTS <= end) {
#pragma unroll
            for (int i = 0; i < pieces; ++i) {
                runs[i] = own[WARP_SIZE * i];
            }
            return;
        }
        const i32 left = end - k - 4 * lane_index();
#pragma unroll
        for (int i = 0; i < pieces; ++i) {
            runs[i] = 4 * WARP_SIZE * i < left ? own[WARP_SIZE * i] : Vector<float, 4>{};
        }
    }

    // Multiplies by a norm's weights. Gives the lane's sum of squares before that.
    DEVICE float weigh(const Stretch& weights) {
        float squares[4] = {};
#pragma unroll
        for (int i = 0; i < 4 * pieces; ++i) {
            float& value = runs[i / 4].at[i % 4];
            squares[i % 4] = fmaf(value, value, squares[i % 4]);
            value *= weights.runs[i / 4].at[i % 4];
        }
        return (squares[0] + squares[1]) + (squares[2] + squares[3]);
    }

    // Stores the first `count` chunks. Each four values go in the order of GainedSpan::pair.
    template <bool ShortSums>
    DEVICE void store(HalfChunk* halves, u32 count, bool pairs_neighbours, float squares) const {
        float largest[4] = {};
#pragma unroll
        for (int i = 0; i < 4 * pieces; ++i) {
            largest[i % 4] = fmaxf(largest[i % 4], fabsf(runs[i / 4].at[i % 4]));
        }
        const float own = fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
        const Scaling scaling = Scaling::for_half(warp_max(float_bits(own)));
        // A dequantized weight is below 1, so a chunk's sum then stays below 2^15.
        constexpr float room = ShortSums ? 0x1p8f : 1.0f;
        const float factor = scaling.factor / room;
        Vector<u32, 2> packed[pieces];
#pragma unroll
        for (int i = 0; i < pieces; ++i) {
            const float* const run = runs[i].at;
            packed[i] = {pack_halves(run[0] * factor, run[2] * factor),
                         pack_halves(run[1] * factor, run[3] * factor)};
        }
        if (pairs_neighbours) {
#pragma unroll
            for (Vector<u32, 2>& words : packed) {
                const u32 even = settled(words.at[0]), odd = words.at[1];
                words = {select_bytes(even, odd, 0x5410), select_bytes(even, odd, 0x7632)};
            }
        }
#pragma unroll
        for (u32 i = 0; i < pieces; ++i) {
            if (i / 2 < count) {
                HalfSpan& span = halves[i / 2][i % 2 * 2 + lane_index() / 16];
                reinterpret_cast<Vector<u32, 2>*>(span.pieces)[lane_index() % 16] = packed[i];
            }
        }
        const float total = sum_lanes(squares);
        if (lane_index() < lesser(count, chunks)) {
            halves[lane_index()][0].scale = scaling.inverse * room;
            halves[lane_index()][0].squares = lane_index() == 0 ? total : 0.0f;
        }
    }
};

// A norm's weights come from memory, where the activations come from the cache.
DEVICE void prefetch_norm(const SkinnyBlock& block) {
    const u32 k = CHUNK_WEIGHTS * block.first_chunk + 32 * thread_index();
    if (block.args.norm_weights != 0 && thread_index() < 8 * block.chunks && k < block.args.depth) {
        prefetch(block.args.norm_weights + 4 * k);
    }
}

// A norm's factor is known only when all slices have been read, so it multiplies the sums.
template <bool ShortSums>
DEVICE void convert_slice(const SkinnyBlock& block, bool pairs_neighbours) {
    const SkinnyArgs& args = block.args;
    const u32 end = lesser(CHUNK_WEIGHTS * (block.first_chunk + block.chunks), args.depth);
    const u32 stretches = divide_up(block.chunks, Stretch::chunks) * args.tokens.length;
    const auto chunk_of = [&](u32 index) { return Stretch::chunks * quotient(index, args.tokens); };
    const auto start_of = [&](u32 index) {
        return CHUNK_WEIGHTS * (block.first_chunk + chunk_of(index));
    };
    // Each stretch is loaded while the one before it is converted.
    Stretch next;
    const auto request = [&](u32 index) {
        if (index < stretches) {
            const u64 row = args.input + u64{args.input_stride} * modulo(index, args.tokens);
            next.load(row, start_of(index), end);
        }
    };
    request(block.warp);
#pragma unroll 1
    for (u32 index = block.warp; index < stretches; index += args.warps.length) {
        Stretch values;
        float squares = 0.0f;
        if (args.norm_weights != 0) {
            Stretch weights;
            weights.load(args.norm_weights, start_of(index), end);
            values = next;
            squares = values.weigh(weights);
        } else {
            values = next;
        }
        request(index + args.warps.length);
        const u32 chunk = chunk_of(index);
        values.store<ShortSums>(token_halves(args, modulo(index, args.tokens)) + chunk,
                                block.chunks - chunk, pairs_neighbours, squares);
    }
}
