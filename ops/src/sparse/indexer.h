// Scores cells for sparse attention, in F32. A block takes one token and a tile of cells, and goes
// through the heads `Heads` at a time. A thread has `Cells` cells, a block's width apart.
#pragma once

#include "attention/cache.h"
#include "common/singles.h"
#include "sparse/args.h"

template <typename Format, int Cells, int Heads>
struct IndexerBlock {
    const IndexerArgs& args;
    const Position place = locate(block_index(), args.blocks);
    const u32 token = static_cast<u32>(place.i0), sequence = place.i2;
    const u32 first_cell = static_cast<u32>(place.i1) * Cells * thread_count() + thread_index();
    // With the head as the fastest index.
    Four* const queries = reinterpret_cast<Four*>(shared_memory());
    float* const weights = reinterpret_cast<float*>(queries + Heads * args.keys.size / 4);

    u16 mask[Cells] = {};
    float scores[Cells] = {};

    DEVICE u32 cell(int index) const {
        return first_cell + index * thread_count();
    }

    DEVICE void load_mask() {
#pragma unroll
        for (int c = 0; c < Cells; ++c) {
            const Position at = {cell(c), token, 0, sequence % args.mask_sequences};
            mask[c] = cell(c) < args.cells ? *global<const u16>(address_at(args.mask, at)) : HIDDEN;
        }
    }

    // Heads past the last are zero.
    DEVICE void stage_heads(u32 first) const {
        const u32 lanes = thread_count() / Heads, own = thread_index() / lanes, head = first + own;
        for (u32 i = thread_index() % lanes; i < args.keys.size; i += lanes) {
            queries[i / 4 * Heads + own].at[i % 4] =
                head < args.heads ? single_at(args.queries, {i, head, token, sequence}) : 0.0f;
        }
        if (thread_index() % lanes == 0) {
            weights[own] =
                head < args.heads ? single_at(args.weights, {head, token, 0, sequence}) : 0.0f;
        }
    }

    DEVICE void score() {
        bool sees_any = false;
        u64 keys[Cells];
#pragma unroll
        for (int c = 0; c < Cells; ++c) {
            sees_any |= mask[c] != HIDDEN;
            keys[c] = row_address(args.keys.view, 0, lesser(cell(c), args.cells - 1), sequence);
        }
        float dots[Cells][Heads] = {};
#pragma unroll 2
        for (u32 piece = 0; piece < (sees_any ? args.keys.size / 4 : 0); ++piece) {
            Four key[Cells];
#pragma unroll
            for (int c = 0; c < Cells; ++c) {
                key[c] = read_cache<Format>(args.keys, keys[c], piece);
            }
#pragma unroll
            for (int h = 0; h < Heads; ++h) {
                const Four query = queries[piece * Heads + h];
#pragma unroll
                for (int i = 0; i < 4 * Cells; ++i) {
                    dots[i / 4][h] = fmaf(query.at[i % 4], key[i / 4].at[i % 4], dots[i / 4][h]);
                }
            }
        }
#pragma unroll
        for (int i = 0; i < Cells * Heads; ++i) {
            scores[i / Heads] += fmaxf(dots[i / Heads][i % Heads], 0.0f) * weights[i % Heads];
        }
    }

    DEVICE void store() const {
#pragma unroll
        for (int c = 0; c < Cells; ++c) {
            if (cell(c) < args.cells) {
                single_at(args.output, {cell(c), token, 0, sequence}) =
                    half_to_float(mask[c]) + (mask[c] == HIDDEN ? 0.0f : scores[c]);
            }
        }
    }
};

template <typename Format, int Cells, int Heads>
DEVICE void index_cells(const IndexerArgs& args) {
    pdl_launch_dependents();
    IndexerBlock<Format, Cells, Heads> block{args};
    pdl_wait();
    block.load_mask();
    for (u32 head = 0; head < args.heads; head += Heads) {
        block.stage_heads(head);
        block_barrier();
        block.score();
        block_barrier();
    }
    block.store();
}
