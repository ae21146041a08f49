// A block's sums, and the epilogue that makes results of them.
//
//     record   | each token's squares | [tile][token][pair of the tile] |
//
// With one split the record lies in shared memory. Otherwise it lies in scratch, and the group's
// records are added up in order: by its last block to finish, or by a launch of sum_slices.h.
#pragma once

#include "common/rms.h"
#include "matmul/epilogue.h"
#include "matmul/head_target.h"
#include "matmul/last_block.h"
#include "matmul/skinny/tile.h"

// One token of two neighbouring pairs: four results, or two with a gate.
template <bool TakesHeads>
struct Quad {
    u32 index, token, pair;
    // The first result's row, and how many results there are.
    u32 row, count;
    float extra[4] = {};
    HeadPair heads[2];

    // `index` counts through a record. Past its end there are no results. Only the thread that
    // stores them uses the addends, so they may be the output.
    DEVICE Quad(const SkinnyBlock& block, u32 index) : index(index) {
        const PartArgs& part = block.part.matmul;
        const u32 tile = quotient(index / 4, block.args.tokens);
        token = index / 4 - tile * block.args.tokens.length;
        pair = block.first_pair(tile) + index % 4 * 2;
        row = part.gate != 0 ? pair : 2 * pair;
        count = lesser(part.gate != 0 ? 2u : 4u, greater(part.rows, row) - row);
        if (part.extra != 0) {
            const u64 first =
                part.extra + u64{part.extra_strides[1]} * token + u64{part.extra_strides[0]} * row;
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                if (i < count) {
                    extra[i] = *global<const float>(first + u64{part.extra_strides[0]} * i);
                }
            }
        }
        if (TakesHeads && block.part.has_target && count > 0) {
#pragma unroll
            for (u32 i = 0; i < 2; ++i) {
                heads[i] = HeadPair(block.target(), block.args.rotation, pair + i, token);
            }
        }
    }

    // In the order of matmul/epilogue.h.
    DEVICE void store(const SkinnyBlock& block, Item<4> sums, float squares) const {
        const SkinnyArgs& args = block.args;
        const PartArgs& part = block.part.matmul;
        float* const values = sums.at;
        if (args.norm_weights != 0) {
            const float factor = rms_scale(squares, args.share, args.epsilon);
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                values[i] *= factor;
            }
        }
        if (part.has_affine) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                values[i] = Affine(block.matmul(), {}, pair + i / 2).apply(values[i], i % 2);
            }
        }
        if (part.squares_relu) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                values[i] = squared_relu(values[i]);
            }
        }
        if (part.gate != 0) {
            values[0] = gated(part.glu, values[0], values[1]);
            values[1] = gated(part.glu, values[2], values[3]);
        }
        if (part.extra_is_gate) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                values[i] = gated(part.glu, extra[i], values[i]);
            }
        }
        float* const output = global<float>(part.output + u64{part.output_stride} * token) + row;
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            values[i] += part.extra_is_gate ? 0.0f : extra[i];
            if (i < count) {
                output[i] = values[i];
            }
        }
        // A head in the same place replaces them.
        if (TakesHeads && block.part.has_target) {
#pragma unroll
            for (u32 i = 0; i < 2; ++i) {
                if (2 * i < count) {
                    heads[i].store(block.target(), args.rotation, pair + i, token,
                                   {values[2 * i], values[2 * i + 1]});
                }
            }
        }
    }
};

struct Record {
    const SkinnyBlock& block;
    const SkinnyArgs& args = block.args;
    u8* const start = args.splits.length > 1
                          ? global<u8>(args.records + u64{args.record_bytes} * block.index)
                          : shared_memory() + args.record_offset;

    template <int Tokens>
    DEVICE void store(u32 index, const SkinnyTile<Tokens>& tile) const {
        Pair* const pairs = reinterpret_cast<Pair*>(start + squares_bytes);
        tile.store(pairs + index * 8 * args.tokens.length, args.tokens.length);
    }

    DEVICE void store_squares() const {
        if (args.norm_weights != 0 && thread_index() < args.tokens.length) {
            float squares = 0.0f;
#pragma unroll 1
            for (u32 chunk = 0; chunk < block.chunks; chunk += Stretch::chunks) {
                squares += token_halves(args, thread_index())[chunk][0].squares;
            }
            reinterpret_cast<float*>(start)[thread_index()] = squares;
        }
    }

    // For the whole block, when each thread has stored its share of the record. `quad` is the
    // thread's first.
    template <bool TakesHeads>
    DEVICE void finish(Quad<TakesHeads> quad) const {
        const u32 end = block.quads();
        if (!is_last() || quad.index >= end) {
            return;
        }
#pragma unroll 1
        for (;; quad = Quad<TakesHeads>(block, quad.index + thread_count())) {
            finish_quad<4>(quad);
            if (quad.index + thread_count() >= end) {
                return;
            }
        }
    }

    // It loads `Batch` splits at a time.
    template <int Batch, bool TakesHeads>
    DEVICE void finish_quad(const Quad<TakesHeads>& quad) const {
        const Total total = add_up<Batch>(quad);
        quad.store(block, total.sums, total.squares);
    }

  private:
    // For the widest tile.
    static constexpr u32 squares_bytes = 32 * sizeof(float);

    // The first barrier frees the rings too.
    DEVICE bool is_last() const {
        if (args.splits.length == 1) {
            block_barrier();
            return true;
        }
        return is_last_block(global<u32>(args.counters) + block.group, args.splits.length);
    }

    struct Total {
        Item<4> sums = {};
        float squares = 0.0f;
    };

    // Without a norm the squares are whatever the records held.
    template <int Batch, bool TakesHeads>
    DEVICE Total add_up(const Quad<TakesHeads>& quad) const {
        const u32 sums_at = squares_bytes + quad.index * sizeof(Item<4>);
        const u32 squares_at = quad.token * sizeof(float);
        if (args.splits.length == 1) {
            const u8* const own = shared_memory() + args.record_offset;
            return {*reinterpret_cast<const Item<4>*>(own + sums_at),
                    *reinterpret_cast<const float*>(own + squares_at)};
        }
        const u64 records = args.records + u64{args.record_bytes} * (block.index - block.split);
        Total total;
#pragma unroll 1
        for (u32 first = 0; first < args.splits.length; first += Batch) {
            // All loads come first, so that they are in flight together.
            Total terms[Batch];
#pragma unroll
            for (u32 i = 0; i < Batch; ++i) {
                const u32 record = lesser(first + i, args.splits.length - 1) * args.record_bytes;
                terms[i] = {*global<const Item<4>>(records + (record + sums_at)),
                            *global<const float>(records + (record + squares_at))};
            }
#pragma unroll
            for (u32 i = 0; i < Batch; ++i) {
                if (first + i < args.splits.length) {
#pragma unroll
                    for (u32 j = 0; j < 4; ++j) {
                        total.sums.at[j] += terms[i].sums.at[j];
                    }
                    total.squares += terms[i].squares;
                }
            }
        }
        return total;
    }
};
