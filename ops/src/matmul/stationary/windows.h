// Quantized weights times one token, whose activations stay in registers.
//
// A row is cut into windows of 16 spans. A team of 16 lanes keeps one window of the activations, a
// span in each lane, and streams that window of many pairs of rows through its own ring. Every step
// is then alike, and costs little but the decoding. A crew has a team for each window:
//
//                 window 0   window 1   window 2
//     pair 0    | team 0   | team 1   | team 2   |   crew 0, step 0
//     pair 1    | team 3   | team 4   | team 5   |   crew 1, step 0
//     pair 2    | team 0   | team 1   | team 2   |   crew 0, step 1
//
// The windows' sums meet in shared memory at the end. No result depends on the size of the launch.
#pragma once

#include "formats/all.h"
#include "matmul/activation_span.h"
#include "matmul/epilogue.h"
#include "matmul/staging.h"

// `stationary::TEAM`.
constexpr u32 TEAM_LANES = 16;

DEVICE u32 own_team() {
    return thread_index() / TEAM_LANES;
}
DEVICE u32 own_member() {
    return thread_index() % TEAM_LANES;
}

// One window of one row in shared memory. It starts as far into its slot as it does past a multiple
// of 32 bytes in global memory; see `copy_async_if`. `stationary::slot_bytes`.
template <typename Format>
struct WindowSlot {
    static constexpr u32 window_bytes = TEAM_LANES / 4 * Chunk<Format>::bytes;
    static constexpr u32 skew_mask = Chunk<Format>::is_aligned ? 0 : 31;
    static constexpr u32 bytes = divide_up(window_bytes + skew_mask, 32u) * 32;
    static constexpr int rounds = divide_up(window_bytes + skew_mask, 16 * TEAM_LANES);
};

// What a team multiplies.
struct TeamRows {
    // The two rows of its first pair.
    u64 sides[2];
    // Bytes to its next pair.
    u32 stride;
    u32 pairs;
    u32 window;
    // In a whole row.
    u32 spans;

    // Lanes past the end of the row get its last.
    DEVICE u32 own_span() const {
        return lesser(window * TEAM_LANES + own_member(), spans - 1);
    }
};

// A team's ring. A stage has a slot for each side of a pair.
struct WindowStream {
    // Requests the first pairs. The rings of all the block's teams start at `rings_offset`.
    template <typename Format>
    DEVICE void start(const TeamRows& rows, u32 rings_offset, u32 ring_stages) {
        using Slot = WindowSlot<Format>;
        const u32 own_spans = lesser(rows.spans - rows.window * TEAM_LANES, TEAM_LANES);
        stages = ring_stages;
        pairs = unrequested = rows.pairs;
        has_span = own_member() < own_spans;
        stride = held(rows.stride);
        ring = held(rings_offset + own_team() * stages * 2 * Slot::bytes);
        bytes_left = held(own_spans * Chunk<Format>::bytes / 4 - 16 * own_member());
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const u64 window = rows.sides[side] + rows.window * Slot::window_bytes;
            sources[side] = window + 16 * own_member();
            starts[side] = window;
        }
#pragma unroll 1
        for (u32 stage = 0; stage < stages; ++stage) {
            request<Format>(stage * 2 * Slot::bytes);
        }
    }

    // Whether the warp has requested all its weights.
    DEVICE bool is_drained() const {
        return warp_ballot(unrequested > 0) == 0;
    }

    // The sums of the team's pair i go to `sums[i * sums_stride]`. After its last request a warp
    // lets the next kernel start, whose loads then fill the gap between the two.
    template <typename Format>
    DEVICE void multiply(const ActivationSpan values, Pair* sums, u32 sums_stride) {
        using Slot = WindowSlot<Format>;
        const u32 steps = warp_max(pairs), own_side = own_member() / (TEAM_LANES / 2);
        float* place = sums->at + own_side;
        u32 stage = 0;
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, place += 2 * sums_stride) {
            await_stage(stages);
            float own[2];
#pragma unroll
            for (int side = 0; side < 2; ++side) {
                const u32 slot = ring + stage + side * Slot::bytes;
                const Span weights = Format::decode(
                    shared_memory() + slot + (starts[side] & Slot::skew_mask), own_member());
                own[side] = add_span_product<Format>(weights, values, 0.0f);
                compute_now(own[side]);
                starts[side] += stride;
            }
            warp_barrier();
            request<Format>(stage);
            if (step + 1 + stages >= steps) {
                pdl_launch_dependents();
            }
            stage += 2 * Slot::bytes;
            stage = stage == stages * 2 * Slot::bytes ? 0 : stage;

            // Each half of the team adds up one side. A lane with no span has decoded stale bytes.
            const float kept = has_span ? (own_side == 0 ? own[0] : own[1]) : 0.0f;
            const float given = has_span ? (own_side == 0 ? own[1] : own[0]) : 0.0f;
            const float sum = sum_lanes(kept + shuffle_xor(given, TEAM_LANES / 2), TEAM_LANES / 2);
            if (step < pairs && own_member() % (TEAM_LANES / 2) == 0) {
                *place = sum;
            }
        }
    }

  private:
    // This lane's first piece of the next pair to request, before any skew.
    u64 sources[2];
    // The low bits of the windows' addresses, for the next pair to multiply.
    u32 starts[2];
    u32 stride, stages, pairs, unrequested, ring;
    // From this lane's first piece to the end of the window.
    i32 bytes_left;
    bool has_span;

    // ptxas sees through `settled`, and would work these out again in every step.
    static DEVICE u32 held(u32 value) {
        return COPIES_IN_BACKGROUND ? shuffle(value, lane_index()) : value;
    }

    // Starts copying the next pair, if there is one, to the stage at this offset.
    template <typename Format>
    DEVICE void request(u32 stage) {
        using Slot = WindowSlot<Format>;
        const i32 left = unrequested > 0 ? bytes_left : -static_cast<i32>(Slot::skew_mask);
        const auto for_pieces = [&](auto visit) {
#pragma unroll
            for (int i = 0; i < 2 * Slot::rounds; ++i) {
                const int side = i / Slot::rounds, at = i % Slot::rounds * 16 * TEAM_LANES;
                const i32 skew = (sources[side] - 16 * own_member()) & Slot::skew_mask;
                const u32 slot = ring + stage + side * Slot::bytes;
                visit(i, at < left + skew, shared_memory() + slot + 16 * own_member() + at,
                      sources[side] - skew + at);
            }
        };
        if constexpr (COPIES_IN_BACKGROUND) {
            for_pieces([](int, bool is_wanted, u8* destination, u64 source) {
                copy_async_if(is_wanted, destination, source);
            });
        } else {
            // All loads come first, so that they are in flight together.
            using Piece = Vector<u32, 4>;
            u32 words[2 * Slot::rounds][4] = {};
            for_pieces([&](int i, bool is_wanted, u8*, u64 source) {
                if (is_wanted) {
                    const Piece piece = *global<const Piece>(source);
#pragma unroll
                    for (int j = 0; j < 4; ++j) {
                        words[i][j] = piece.at[j];
                    }
                }
            });
            for_pieces([&](int i, bool is_wanted, u8* destination, u64) {
                if (is_wanted) {
                    *reinterpret_cast<Piece*>(destination) = {words[i][0], words[i][1], words[i][2],
                                                              words[i][3]};
                }
            });
        }
        commit_copies();
        sources[0] += stride;
        sources[1] += stride;
        unrequested -= unrequested > 0;
    }
};

// A pair's sums over `count` windows, in order.
DEVICE Pair add_windows(const Pair* sums, u32 count) {
    Pair total = {};
#pragma unroll 4
    for (u32 window = 0; window < count; ++window) {
        total = total + sums[window];
    }
    return total;
}
