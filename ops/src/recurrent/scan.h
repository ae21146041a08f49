// A recurrent layer, token by token, all in F32. The state is read once, stays in registers, and is
// written once.
//
// A block takes some rows of one head of one sequence. A team of neighbouring lanes holds `Rows` of
// them, and each lane `Pieces` vectors of four columns:
//
//     piece     0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1 ...       with teams of eight
//     lane      0 1 2 3 4 5 6 7 0 1 2 3 4 5 6 7 ...
//
// The block stages several tokens at a time in shared memory, padded with zeros to the teams'
// width. So the loop over tokens knows no strides and no ragged edges.
#pragma once

#include "common/float_items.h"
#include "common/singles.h"
#include "recurrent/args.h"
#include "recurrent/rules.h"

template <typename Rule, int Pieces, int Rows>
struct ScanBlock {
    const ScanArgs& args;
    const u32 lanes = 1u << args.lane_bits, member = thread_index() & (lanes - 1);
    const u32 width = 4 * Pieces * lanes, block_rows = 1u << args.row_bits;
    const u32 head = block_index() / args.row_tiles % args.heads;
    const u32 sequence = block_index() / args.row_tiles / args.heads;
    const u32 first_row = block_index() % args.row_tiles * block_rows;
    // The first of this thread's rows, counted within the block.
    const u32 own_row = (thread_index() >> args.lane_bits) * Rows;

    // By token, and then by vector and column; or by row.
    float* const staged_vectors = reinterpret_cast<float*>(shared_memory());
    RowTerms* const staged_terms =
        reinterpret_cast<RowTerms*>(staged_vectors + args.staged_tokens * Rule::vectors * width);

    Item<4> state[Rows][Pieces] = {};
    Item<4> cell_rates[Rows][Rule::has_cell_rates ? Pieces : 1] = {};

    DEVICE u32 first_column(int piece) const {
        return 4 * (piece * lanes + member);
    }

    // Calls `visit(r, piece, row, column)` for each of the thread's pieces that starts in the
    // state.
    template <typename Visit>
    DEVICE void for_each_piece(Visit visit) const {
#pragma unroll
        for (int i = 0; i < Rows * Pieces; ++i) {
            const u32 row = first_row + own_row + i / Pieces, column = first_column(i % Pieces);
            if (row < args.rows && column < args.keys) {
                visit(i / Pieces, i % Pieces, row, column);
            }
        }
    }

    // Calls `visit(i, element)` for those of a piece's four elements that are in the state.
    template <typename Visit>
    DEVICE void for_each_element(u64 address, u64 stride, u32 column, Visit visit) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (column + i < args.keys) {
                visit(i, *global<float>(address + i * stride));
            }
        }
    }

    DEVICE void load_state() {
        const u32 slot = args.slots == 0 ? sequence : global<const u32>(args.slots)[sequence];
        if (slot >= args.slot_count) {
            return;
        }
        for_each_piece([&](int r, int piece, u32 row, u32 column) {
            const u64 address = address_at(args.initial, {column, row, head, slot});
            if (args.has_vectors) {
                state[r][piece] = *global<const Item<4>>(address);
            } else {
                for_each_element(address, args.initial.strides[0], column,
                                 [&](int i, float cell) { state[r][piece].at[i] = cell; });
            }
        });
    }

    DEVICE void load_cell_rates() {
        for_each_piece([&](int r, int piece, u32 row, u32 column) {
            const u64 address =
                address_at(args.rates, {column, quotient(row, args.run_rows), head, 0});
            for_each_element(address, args.rates.strides[0], column,
                             [&](int i, float rate) { cell_rates[r][piece].at[i] = rate; });
        });
    }

    DEVICE void store_state(u32 snapshot) const {
        for_each_piece([&](int r, int piece, u32 row, u32 column) {
            const u64 address = address_at(args.last, {column, row, head, sequence}) +
                                snapshot * args.snapshot_stride;
            if (args.has_vectors) {
                *global<Item<4>>(address) = state[r][piece];
            } else {
                for_each_element(address, args.last.strides[0], column,
                                 [&](int i, float& cell) { cell = state[r][piece].at[i]; });
            }
        });
    }

    DEVICE void stage_vectors(u32 first_token, u32 count) const {
        u64 starts[Rule::vectors];
#pragma unroll
        for (int v = 0; v < Rule::vectors; ++v) {
            const ScanVector& vector = args.vectors[v];
            starts[v] = row_address(vector.view, head % vector.heads, first_token,
                                    sequence / vector.sharers);
        }
#pragma unroll 4
        for (u32 i = thread_index(); i < count * width; i += thread_count()) {
            const u32 token = i / (4 * Pieces) >> args.lane_bits, column = i & (width - 1);
            float loaded[Rule::vectors];
#pragma unroll
            for (int v = 0; v < Rule::vectors; ++v) {
                const u64* const strides = args.vectors[v].view.strides;
                const u64 address = starts[v] + column * strides[0] + token * strides[2];
                loaded[v] = column < args.keys ? *global<const float>(address) : 0.0f;
            }
#pragma unroll
            for (int v = 0; v < Rule::vectors; ++v) {
                staged_vectors[(token * Rule::vectors + v) * width + column] =
                    v == 2 ? Rule::staged_decay(loaded[v]) : loaded[v];
            }
        }
    }

    // Rows past the head's end stand for its last.
    DEVICE void stage_terms(u32 first_token, u32 count) const {
#pragma unroll 2
        for (u32 i = thread_index(); i < count * block_rows; i += thread_count()) {
            const u32 row = lesser(first_row + (i & (block_rows - 1)), args.rows - 1);
            const u32 token = first_token + (i >> args.row_bits),
                      run = quotient(row, args.run_rows);
            const auto load = [&](const View& view, u32 index) {
                return single_at(view, {index, head, token, sequence});
            };
            staged_terms[i] = Rule::staged_terms({load(args.values, row),
                                                  Rule::has_gates ? load(args.gates, run) : 0.0f,
                                                  Rule::has_rates ? load(args.rates, run) : 0.0f});
        }
    }

    // Sums over each row, in every lane of the team. `term(r, cell, column, sum)` adds a cell's
    // part.
    template <typename Term>
    DEVICE Vector<float, Rows> sum_rows(u32 staged, Term term) {
        const float* const vectors = staged_vectors + staged * Rule::vectors * width;
        // Four sums for each row shorten the chain of additions.
        Item<4> sums[Rows] = {};
#pragma unroll
        for (int piece = 0; piece < Pieces; ++piece) {
            Item<4> v[5] = {};
#pragma unroll
            for (int i = 0; i < Rule::vectors; ++i) {
                v[i] = *reinterpret_cast<const Item<4>*>(vectors + i * width + first_column(piece));
            }
#pragma unroll
            for (int at = 0; at < 4 * Rows; ++at) {
                const int r = at / 4, i = at % 4;
                Column column = {v[0].at[i], v[1].at[i], v[2].at[i], v[3].at[i], v[4].at[i]};
                if constexpr (Rule::has_cell_rates) {
                    column.decay = cell_rates[r][piece].at[i];
                }
                sums[r].at[i] = term(r, state[r][piece].at[i], column, sums[r].at[i]);
            }
        }
        Vector<float, Rows> totals;
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
            const float* const parts = sums[r].at;
            totals.at[r] = sum_lanes((parts[0] + parts[1]) + (parts[2] + parts[3]), lanes);
        }
        return totals;
    }

    DEVICE void step(u32 token, u32 staged) {
        RowTerms terms[Rows];
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
            terms[r] = staged_terms[staged * block_rows + own_row + r];
        }
        if constexpr (Rule::recalls) {
            const auto found =
                sum_rows(staged, [](int, float cell, const Column& column, float sum) {
                    return fmaf(cell, Rule::probe(column), sum);
                });
#pragma unroll
            for (int r = 0; r < Rows; ++r) {
                Rule::recall(terms[r], found.at[r]);
            }
        }
        const auto results =
            sum_rows(staged, [&](int r, float& cell, const Column& column, float sum) {
                return fmaf(Rule::advance(cell, column, terms[r]), column.query, sum);
            });
#pragma unroll
        for (int r = 0; r < Rows; ++r) {
            if (const u32 row = first_row + own_row + r; member == 0 && row < args.rows) {
                single_at(args.output, {row, head, token, sequence}) = results.at[r] * args.scale;
            }
        }
    }
};

template <typename Rule, int Pieces, int Rows>
DEVICE void scan(const ScanArgs& args) {
    pdl_launch_dependents();
    ScanBlock<Rule, Pieces, Rows> block{args};
    pdl_wait();
    block.load_state();
    if constexpr (Rule::has_cell_rates) {
        block.load_cell_rates();
    }
    for (u32 first = 0; first < args.tokens; first += args.staged_tokens) {
        const u32 count = lesser(args.staged_tokens, args.tokens - first);
        block.stage_vectors(first, count);
        block.stage_terms(first, count);
        block_barrier();
#pragma unroll 1
        for (u32 staged = 0; staged < count; ++staged) {
            block.step(first + staged, staged);
            if (const u32 left = args.tokens - 1 - first - staged; left < args.snapshots) {
                block.store_state(left);
            }
        }
        block_barrier();
    }
}
