// For ops that need all of a row. A team, which is a power of two of a block's threads, takes one.
// Member m has the items m, m + lanes, m + 2 * lanes and so on.
#pragma once

#include "common/args.h"
#include "common/float_items.h"

// How many items a thread keeps in registers. Those of a longer row are read again.
constexpr int HELD_ITEMS = 4;
// Shared memory starts with two sets of a word for each warp.
constexpr u32 MOST_WARPS = 32;

// Every thread of a block takes part in a reduction, so teams past the last row have no items
// rather than return.
struct Team {
    const TeamShape& shape;
    u32 lanes, member, row, items;
    // Which set of words the next reduction uses. With two, one barrier for each is enough.
    u32 turn = 0;

    DEVICE Team(const TeamShape& shape, u32 block = block_index())
        : shape(shape), lanes(1u << shape.lane_bits), member(thread_index() & (lanes - 1)),
          row(block * (thread_count() >> shape.lane_bits) + (thread_index() >> shape.lane_bits)),
          items(row < shape.rows.count ? shape.items : 0) {}

    // Where the row starts, in the tensor or in one that repeats to fill it.
    DEVICE Position start(const ItemShape* repeated = nullptr) const {
        return locate(row, shape.rows, repeated);
    }

    // The team's part of the shared array `index`, which has a word for each thread.
    template <typename Word>
    DEVICE Word* shared(u32 index) const {
        return reinterpret_cast<Word*>(shared_memory()) + 2 * MOST_WARPS + index * thread_count() +
               (thread_index() - member);
    }

    // Calls `visit(slot, item)` for the items that this thread holds.
    template <typename Visit>
    DEVICE void for_each_held(Visit visit) const {
#pragma unroll
        for (int slot = 0; slot < HELD_ITEMS; ++slot) {
            if (member + slot * lanes < items) {
                visit(slot, member + slot * lanes);
            }
        }
    }

    // The same for all its items. Those that are not held have slot HELD_ITEMS.
    template <typename Visit>
    DEVICE void for_each_item(Visit visit) const {
        for_each_held(visit);
#pragma unroll 1
        for (u32 item = member + HELD_ITEMS * lanes; item < items; item += lanes) {
            visit(HELD_ITEMS, item);
        }
    }

    // Over the team's values, in every member.
    DEVICE float sum(float value) {
        return reduce(value, [](float a, float b) { return a + b; });
    }
    DEVICE float max(float value) {
        return reduce(value, [](float a, float b) { return fmaxf(a, b); });
    }

    // For a team that is no larger than a warp.
    DEVICE float sum_in_warp(float value) const {
        return sum_lanes(value, lanes);
    }

  private:
    template <typename Combine>
    DEVICE float reduce(float value, Combine combine) {
        value = reduce_lanes(value, lanes, combine);
        if (lanes <= WARP_SIZE) {
            return value;
        }
        float* const words = reinterpret_cast<float*>(shared_memory()) + turn * MOST_WARPS;
        turn ^= 1;
        if (lane_index() == 0) {
            words[warp_index()] = value;
        }
        block_barrier();
        using Pair = Vector<float, 2>;
        const auto* pairs =
            reinterpret_cast<const Pair*>(words + (thread_index() - member) / WARP_SIZE);
        value = combine(pairs[0].at[0], pairs[0].at[1]);
        for (u32 i = 1; i < lanes / (2 * WARP_SIZE); ++i) {
            value = combine(value, combine(pairs[i].at[0], pairs[i].at[1]));
        }
        return value;
    }
};

// Item `item` of the row that starts at `start`.
template <int Width>
DEVICE Position along(Position start, u32 item) {
    start.i0 = u64{item} * Width;
    return start;
}

// A thread's share of a row, whose item i is `load(i)`. All that it holds is requested at once.
template <typename Load>
struct HeldRow {
    using Loaded = decltype((*static_cast<Load*>(nullptr))(0));
    Load load;
    Loaded held[HELD_ITEMS] = {};

    DEVICE HeldRow(const Team& team, Load load) : load(load) {
        team.for_each_held([&](int slot, u32 item) { held[slot] = load(item); });
    }

    DEVICE Loaded at(int slot, u32 item) const {
        return slot < HELD_ITEMS ? held[slot % HELD_ITEMS] : load(item);
    }

    // Calls `visit` with each of the thread's values.
    template <typename Visit>
    DEVICE void for_each_value(const Team& team, Visit visit) const {
        team.for_each_item([&](int slot, u32 item) {
            const Loaded values = at(slot, item);
#pragma unroll
            for (const float value : values.at) {
                visit(value);
            }
        });
    }
};

template <typename Load>
DEVICE HeldRow<Load> hold(const Team& team, Load load) {
    return {team, load};
}
