// Reads a long row once and keeps, in order, the values that beat a bar taken from a sample.
//
// Each block takes one slice of a row. All blocks of a row draw the same sample, so they reach the
// same bar without talking, and what they keep is the row's best so many. If that is fewer than k
// or more than their lists hold, select_row() sees it in the counts and reads the row itself.
#pragma once

#include "top_k/select.h"

// A list of one tile: a run of neighbours from each of many equal stretches of the row.
template <int Items, int Run>
struct Sample {
    u32 keys[Items];
    u32 chunks = thread_count();
    // The place after this thread's last value.
    u32 end;

    template <int Group>
    DEVICE Sample(const Row<Group>& row, u32 stretch) {
        // The row's first and last runs may be partial, and are left out.
        const u32 whole_runs = row.end / Run - 1;
#pragma unroll
        for (int i = 0; i < Items; i += Group) {
            const u32 item = thread_index() * Items + i;
            const u32 index = item / Run;
            // The offset in the stretch is a hash, as a fixed one could fall in step with the data.
            const u32 hash = (index * index + index + 1) * 0x9e3779b9u;
            const u32 fraction = index * stretch + multiply_high(hash, stretch);
            const u32 place = (1 + multiply_high(fraction, whole_runs)) * Run + item % Run;
            load_words<Group>(row.origin + place, keys + i);
            end = place + Group;
        }
    }

    // The constructor only starts the loads, so that others can follow without waiting.
    DEVICE void load(u32) {
#pragma unroll
        for (u32& key : keys) {
            key = key_of(key);
        }
    }
};

// Keys above `key` pass, and so do those equal to it in chunks that start before `ties_end`. That
// limit keeps the number of candidates the same however many values are tied.
struct Bar {
    u32 key;
    u32 ties_end;

    // Which of a chunk's values pass. LEAST_VALUE never does.
    //
    // The values above a key are one run of bit patterns, which saves making a key of each: up to
    // +NaN from a positive bar, and from zero through +NaN and -0 to a negative one.
    template <int Items>
    DEVICE u32 passed(u32 place, const u32 (&values)[Items]) const {
        const u32 to_beat = greater(key - (place < ties_end), 1u);
        const bool positive = to_beat >= key_of(0);
        const u32 first = positive ? to_beat - key_of(0) + 1 : 0;
        const u32 count = positive ? ~to_beat : 0u - to_beat;
        return mask_of(values, [&](u32 bits) { return bits - first < count; });
    }
};

template <int Items, int Bins, int Run>
DEVICE Bar find_bar(Block<Items, Bins>& block, Sample<Items, Run>& sample, const TopKSieve& sieve) {
    const Cut cut = block.find_cut(sample, sieve.sample_rank, sieve.sample_slack);
    if (cut.ties == 0) {
        return {cut.key, 0};
    }
    const u32 tied = count_ones(mask_of(sample.keys, [&](u32 key) { return key == cut.key; }));
    const bool needed = block.sums(tied).before < cut.ties;
    return {cut.key, block.largest(needed ? sample.end : 0)};
}

// Adds the values at `place` that `passed` marks to the block's list, unless it overflows. Returns
// the list's new count.
template <int Items, int Bins, int Group>
DEVICE u32 keep(Block<Items, Bins>& block, const Row<Group>& row, u32 place, u32 passed,
                const TopKLists& lists, u32 count) {
    const u32 own = count_ones(passed);
    const Sums sums = block.sums(own);
    if (count + sums.total <= lists.capacity) {
        // Few values pass, so it is cheaper to queue their places and read them again from the
        // cache than to test every register.
        const auto queue_places = [&](u32* queue) {
            u32* next = queue + own;
            for (u32 left = passed; left != 0; left ^= 1u << highest_bit(left)) {
                *--next = place + highest_bit(left);
            }
        };
        const u32 first_slot = block_index() * lists.capacity + count + sums.before;
        block.pack(first_slot, own, queue_places, [&](u32 slot, u32 kept_place) {
            global<u32>(lists.keys)[slot] = key_of(row.origin[kept_place]);
            global<u32>(lists.columns)[slot] = kept_place - row.begin;
        });
    }
    return count + sums.total;
}

// With `Selects`, a row is one slice and the block goes on to write its result.
template <int Items, int Bins, int Group, int Run, bool Selects>
DEVICE void top_k_sift(const TopKArgs& args) {
    pdl_launch_dependents();
    const TopKLists& lists = args.lists;
    const Row<Group> row(args.rows, block_index() / lists.slices);
    const u32 begin = block_index() % lists.slices * args.sieve.slice_places;
    const u32 end = lesser(begin + args.sieve.slice_places, row.end);
    const u32 tile_places = thread_count() * Items;
    u32 place = begin + thread_index() * Items;
    pdl_wait();

    // Memory delivers the first tile while the block works on the sample.
    Sample<Items, Run> sample(row, args.sieve.sample_stretch);
    u32 values[Items];
    row.load(place, values);
    Block<Items, Bins> block;
    const Bar bar = find_bar(block, sample, args.sieve);

    u32 count = 0;
    for (u32 tile = begin; tile < end && count <= lists.capacity; tile += tile_places) {
        const u32 passed = bar.passed(place, values);
        if (tile + tile_places < end) {
            row.load(place + tile_places, values);
        }
        count = keep(block, row, place, passed, lists, count);
        place += tile_places;
    }
    if (thread_index() == 0) {
        global<u32>(lists.counts)[block_index()] = count;
    }
    if constexpr (Selects) {
        block_barrier();
        select_row<Items, Bins, Group, true>(args.rows, lists);
    }
}
