// The sums of a tensor-core kernel's tile, and their epilogue.
#pragma once

#include "matmul/exact_sums.h"

// The pair of rows whose sums this lane holds, in one of its warp's `strips` of 8 pairs.
DEVICE u32 own_pair(const TensorCoreArgs& args, const WorkItem& item, u32 strip = 0,
                    u32 strips = 1) {
    const u32 warp = item.row_tile * args.row_warps + warp_index() % args.row_warps;
    return (warp * strips + strip) * 8 + lane_index() / 4;
}

// A tile's lines, spread over the warp: lane l holds those of tokens l, l + 32 and so on.
template <int Tokens>
struct TileLines {
    static constexpr int count = divide_up(Tokens, WARP_SIZE);
    Line held[count];

    DEVICE TileLines(const TensorCoreArgs& args, const WorkItem& item) {
        const Line* const lines = global<const Line>(args.lines) + item.token_tile * Tokens;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            held[i] = lines[i * WARP_SIZE + lane_index() % Tokens];
        }
    }

    // Only `kept` of them, from line `first` on.
    DEVICE TileLines(const TensorCoreArgs& args, const WorkItem& item, u32 first, u32 kept) {
        const Line* const lines = global<const Line>(args.lines) + item.token_tile * Tokens + first;
#pragma unroll
        for (int i = 0; i < count; ++i) {
            const u32 own = i * WARP_SIZE + lane_index();
            held[i] = own < kept ? lines[own] : Line{0.0f, NO_ROW};
        }
    }

    // The line of a thread's sum `i`, less that of its first.
    static DEVICE constexpr u32 distance(int i) {
        return i / 2 * 8 + i % 2;
    }
    DEVICE float scale(int i) const {
        return shuffle(held[i / 8].scale, lane(i));
    }
    DEVICE u32 row(int i) const {
        return shuffle(held[i / 8].row, lane(i));
    }

  private:
    static DEVICE u32 lane(int i) {
        return lane_index() % 4 * 2 + distance(i) % WARP_SIZE;
    }
};

// A thread's sums: one pair, and a quarter of the tile's tokens. The epilogue is unrolled over
// them, so each of its steps is a separate short loop with no branch in it; one loop with every
// case would be four times the code. Within a batch of sums loads are in flight together, and the
// branch between batches keeps ptxas from overlapping more than the registers hold.
template <int Tokens, int Batch = lesser(Tokens / 4, 16)>
struct TileSums {
    static constexpr int count = Tokens / 4;
    float registers[2 * count] = {};

    // `gains` are what the pair's weights were multiplied by.
    template <typename Format>
    DEVICE void finish(const TensorCoreArgs& args, const WorkItem& item, u32 pair,
                       TileLines<Tokens> lines, Pair gains) {
        const TokenTile tile(args, item.token_tile);
        const bool is_spoilt = Chunk<Format>::is_quantized && !are_finite({sum(0, 0), sum(0, 1)});
        for_each_sum(tile, [&](int i) {
            const float scale = lines.scale(i);
            sum(i, 0) = sum(i, 0) * inverse_gain(gains.at[0]) * scale;
            sum(i, 1) = sum(i, 1) * inverse_gain(gains.at[1]) * scale;
        });
        store_sums(args, item, tile, is_spoilt ? args.matmul.pairs : pair, lines);

        if constexpr (Chunk<Format>::is_quantized) {
            const u32 end = is_spoilt && pair < args.matmul.pairs ? tile.lines : 0;
#pragma unroll 1
            for (u32 line = lane_index() % 4 * 2; line < end; line += line % 2 == 0 ? 1 : 7) {
                store_line(args, item, tile, pair, line,
                           exact_sums<Format, SPAN_GROUPS>(args, item, tile, pair, line));
            }
        }
    }

    // For weights that cannot have overflowed. `factors` undo their gains.
    DEVICE void finish(const TensorCoreArgs& args, const WorkItem& item, const TokenTile& tile,
                       u32 pair, const TileLines<Tokens>& lines, Pair factors = {1.0f, 1.0f}) {
        for_each_sum(tile, [&](int i) {
            const float scale = lines.scale(i);
            sum(i, 0) *= factors.at[0] * scale;
            sum(i, 1) *= factors.at[1] * scale;
        });
        store_sums(args, item, tile, pair, lines);
    }

  private:
    static constexpr int batch = Batch;

    DEVICE void store_sums(const TensorCoreArgs& args, const WorkItem& item, const TokenTile& tile,
                           u32 pair, const TileLines<Tokens>& lines) {
        const MatmulArgs& matmul = args.matmul;
        Destination destination(matmul, tile.plane, pair, 0);
        u32 stride = matmul.output.strides[1];
        const bool is_split = args.splits > 1;
        if (is_split) {
            // Partial sums are stored by line, and a split tile's rows are consecutive.
            stride = matmul.pairs * sizeof(Pair);
            destination.output = partial_sum(args, item.split, item.token_tile * Tokens, pair) -
                                 u64{stride} * tile.first_token;
        } else {
            apply_affine(matmul, tile, pair);
            apply_squared_relu(matmul);
            apply_gate_values(matmul, tile, lines, destination);
        }

        // A batch's stores drain while the next is computed.
        const u32 end_row = pair < matmul.pairs ? NO_ROW : 0;
        for_batches<batch>(tile, [&](int first) {
            if (!is_split && matmul.gate != 0) {
                for_batch(first,
                          [&](int i) { sum(i, 0) = gated(matmul.glu, sum(i, 0), sum(i, 1)); });
            }
            u32 rows[batch];
            for_batch(first, [&](int i) { rows[i % batch] = lines.row(i); });
            if (!is_split && matmul.extra.address != 0 && !matmul.extra_is_gate) {
                add_extra(matmul, destination, first, rows);
            }
            const auto store = [&](u32 end, u32 offset, auto value) {
                for_batch(first, [&](int i) {
                    const u64 address = destination.output + u64{stride} * rows[i % batch];
                    if (rows[i % batch] < end) {
                        *global<decltype(value(i))>(address + offset) = value(i);
                    }
                });
            };
            if (is_split || matmul.wide_output) {
                store(end_row, 0, [&](int i) { return Pair{sum(i, 0), sum(i, 1)}; });
                return;
            }
            store(end_row, 0, [&](int i) { return sum(i, 0); });
            if (matmul.gate == 0) {
                store(destination.has_second ? end_row : 0, 4, [&](int i) { return sum(i, 1); });
            }
        });
    }

    DEVICE float& sum(int i, int side) {
        return registers[i / 2 * 4 + i % 2 + 2 * side];
    }

    // Visits the first sum of each batch that has a token.
    template <int Size, typename Visit>
    static DEVICE void for_batches(const TokenTile& tile, Visit visit) {
#pragma unroll
        for (int first = 0; first < count; first += Size) {
            if (first > 0 && TileLines<Tokens>::distance(first) >= tile.lines) {
                return;
            }
            visit(first);
        }
    }

    template <int Size = batch, typename Visit>
    static DEVICE void for_batch(int first, Visit visit) {
#pragma unroll
        for (int i = 0; i < Size; ++i) {
            visit(first + i);
        }
    }

    // Visits padding too, up to the end of a batch.
    template <int Size = batch, typename Visit>
    static DEVICE void for_each_sum(const TokenTile& tile, Visit visit) {
        for_batches<Size>(tile, [&](int first) { for_batch<Size>(first, visit); });
    }

    // Padding reads the first row.
    static DEVICE u64 extra_offset(const MatmulArgs& matmul, u32 row) {
        return u64{static_cast<u32>(matmul.extra.strides[1])} * (row == NO_ROW ? 0 : row);
    }

    DEVICE void apply_affine(const MatmulArgs& matmul, const TokenTile& tile, u32 pair) {
        if (matmul.has_affine) {
            const Affine affine(matmul, tile.plane, pair);
#pragma unroll
            for (int i = 0; i < 2 * count; ++i) {
                sum(i / 2, i % 2) = affine.apply(sum(i / 2, i % 2), i % 2);
            }
        }
    }

    DEVICE void apply_squared_relu(const MatmulArgs& matmul) {
        if (matmul.squares_relu) {
#pragma unroll
            for (float& value : registers) {
                value = squared_relu(value);
            }
        }
    }

    DEVICE void apply_gate_values(const MatmulArgs& matmul, const TokenTile& tile,
                                  const TileLines<Tokens>& lines, const Destination& destination) {
        if (!matmul.extra_is_gate) {
            return;
        }
        // The sides trade places twice, so that one copy of the long formula serves both.
#pragma unroll 1
        for (u32 side = 0; side < 2; ++side) {
            for_each_sum<lesser(batch, 8)>(tile, [&](int i) {
                const u64 offset = extra_offset(matmul, lines.row(i));
                const float gate = destination.load_extra(matmul, side, offset);
                const float result = gated(matmul.glu, gate, sum(i, 0));
                sum(i, 0) = sum(i, 1);
                sum(i, 1) = result;
            });
        }
    }

    // The addend may be the output, but only the thread that stores a value makes use of it.
    DEVICE void add_extra(const MatmulArgs& matmul, const Destination& destination, int first,
                          const u32 (&rows)[batch]) {
        const auto add = [&](auto load) {
            for_batch(first, [&](int i) {
                const Pair extra = load(extra_offset(matmul, rows[i % batch]));
                sum(i, 0) += extra.at[0];
                sum(i, 1) += extra.at[1];
            });
        };
        if (matmul.wide_extra) {
            // A pair past the end points at the last row, which is odd.
            const u64 address = destination.extra & ~u64{sizeof(Pair) - 1};
            add([&](u64 offset) { return *global<const Pair>(address + offset); });
            return;
        }
        add([&](u64 offset) {
            return Pair{destination.load_extra(matmul, 0, offset),
                        destination.load_extra(matmul, 1, offset)};
        });
    }
};
