// A block's sums, and the epilogue that makes results of them.
//
//     record   | each token's squares | [tile][token][pair of the tile] |
//
// With one split the record lies in shared memory. Otherwise it lies in scratch, and the last block
// of the group to finish adds up all of its records, in order.
#pragma once

#include "common/rms.h"
#include "matmul/epilogue.h"
#include "matmul/last_block.h"
#include "matmul/skinny/tile.h"

// One token of two neighbouring pairs: four results, or two with a gate.
struct Quad {
    u32 index, token, pair;
    // The first result's row, and how many results there are.
    u32 row, count;
    Vector<float, 4> sums = {};
    float extra[4] = {};
    float squares = 0.0f;

    // `index` counts through a record. Past its end there are no results.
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
    }

    // In the order of matmul/epilogue.h.
    DEVICE void store(const SkinnyBlock& block) {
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
                extra[i] = 0.0f;
            }
        }
        float* const output = global<float>(part.output + u64{part.output_stride} * token) + row;
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            if (i < count) {
                output[i] = values[i] + extra[i];
            }
        }
    }
};

template <int Tokens>
struct Record {
    const SkinnyBlock& block;
    const SkinnyArgs& args = block.args;
    u8* const start = args.splits.length > 1
                          ? global<u8>(args.records + u64{args.record_bytes} * block_index())
                          : shared_memory() + args.record_offset;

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

    // For the whole block, when each thread has stored its share of the record.
    DEVICE void finish() const {
        const u32 end = block.tiles * 4 * args.tokens.length;
#pragma unroll 1
        for (u32 round = 0; round < end; round += 2 * thread_count()) {
            // The first round's addends arrive while the block waits. Only the last block uses
            // them, so they may be the output.
            const u32 first = round + thread_index();
            Quad quads[2] = {{block, first}, {block, first + thread_count()}};
            if (round == 0 && !is_last()) {
                return;
            }
#pragma unroll 1
            for (u32 split = 0; split < args.splits.length && first < end; split += 4) {
                add(quads, split);
            }
#pragma unroll
            for (Quad& quad : quads) {
                if (quad.count > 0) {
                    quad.store(block);
                }
            }
        }
    }

  private:
    static constexpr u32 squares_bytes = Tokens * sizeof(float);

    // The first barrier frees the rings too.
    DEVICE bool is_last() const {
        if (args.splits.length == 1) {
            block_barrier();
            return true;
        }
        return is_last_block(global<u32>(args.counters) + block.group, args.splits.length);
    }

    // Up to four splits. All loads come first, so that they are in flight together.
    DEVICE void add(Quad (&quads)[2], u32 first) const {
        Vector<float, 4> sums[2][4] = {};
        float squares[2][4] = {};
#pragma unroll
        for (u32 i = 0; i < 8; ++i) {
            const Quad& quad = quads[i / 4];
            const i32 distance = first + i % 4 - block.split;
            const u8* const other = start + distance * static_cast<i32>(args.record_bytes);
            if (first + i % 4 < args.splits.length && quad.count > 0) {
                sums[i / 4][i % 4] =
                    reinterpret_cast<const Vector<float, 4>*>(other + squares_bytes)[quad.index];
                if (args.norm_weights != 0) {
                    squares[i / 4][i % 4] = reinterpret_cast<const float*>(other)[quad.token];
                }
            }
        }
#pragma unroll
        for (u32 i = 0; i < 8; ++i) {
#pragma unroll
            for (u32 j = 0; j < 4; ++j) {
                quads[i / 4].sums.at[j] += sums[i / 4][i % 4].at[j];
            }
            quads[i / 4].squares += squares[i / 4][i % 4];
        }
    }
};
