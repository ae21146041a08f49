// Reads a long row once and keeps, in order, the values that beat a bar taken from a sample.
//
// Each block takes one slice of a row. All blocks of a row draw the same sample, so they reach the
// same bar without talking, and what they keep is the row's best so many. If that is fewer than k
// or more than their lists hold, top_k_select sees it in the counts and reads the row itself.
#pragma once

#include "ops/top_k_block.h"

// A list of one tile: a group of neighbours from each of many equal stretches of the row.
template <int Items, int Group>
struct Sample {
    u32 keys[Items];
    u32 chunks = thread_count();
    // The place after this thread's last group.
    u32 end;

    DEVICE Sample(const Row<Group>& row, u32 stretch) {
        // The row's first and last groups may be partial, and are left out.
        const u32 whole_groups = row.end / Group - 1;
#pragma unroll
        for (int g = 0; g < Items / Group; ++g) {
            // The offset in the stretch is a hash, as a fixed one could fall in step with the data.
            const u32 index = thread_index() * (Items / Group) + g;
            const u32 hash = (index * index + index + 1) * 0x9e3779b9u;
            const u32 fraction = index * stretch + multiply_high(hash, stretch);
            const u32 place = (1 + multiply_high(fraction, whole_groups)) * Group;
            row.template load_inside<Group>(place, keys + g * Group);
            end = place + Group;
        }
    }

    DEVICE void load(u32) {}
};

// Keys above `key` pass, and so do those equal to it in chunks that start before `ties_end`. That
// limit keeps the number of candidates the same however many values are tied.
struct Bar {
    u32 key;
    u32 ties_end;

    DEVICE u32 key_to_beat(u32 place) const {
        return key - (place < ties_end);
    }
};

template <int Items, int Bins, int Group>
DEVICE Bar find_bar(Block<Items, Bins>& block, Sample<Items, Group>& sample,
                    const TopKSiftArgs& args) {
    const Cut cut = block.find_cut(sample, args.sample_rank, args.sample_slack);
    if (cut.ties == 0) {
        return {cut.key, 0};
    }
    const u32 tied = count_ones(mask_of(sample.keys, [&](u32 key) { return key == cut.key; }));
    const bool needed = block.sums(tied).before < cut.ties;
    return {cut.key, block.largest(needed ? sample.end : 0)};
}

template <int Items, int Bins, int Group>
DEVICE void top_k_sift(const TopKSiftArgs& args) {
    admit_next_kernel();
    const TopKLists& lists = args.lists;
    const Row<Group> row(args.rows, block_index() / lists.slices);
    const u32 begin = block_index() % lists.slices * args.slice_places;
    const u32 end = lesser(begin + args.slice_places, row.end);
    const u32 tile_places = thread_count() * Items;
    const u32 own_offset = thread_index() * Items;
    u32* kept_keys = global<u32>(lists.keys) + block_index() * lists.capacity;
    u32* kept_columns = global<u32>(lists.columns) + block_index() * lists.capacity;
    const auto request = [&](u32 place) {
        if (place < end) {
            prefetch(reinterpret_cast<u64>(row.origin + greater(place, row.begin)));
        }
    };
    await_inputs();

    // Memory stays busy with the slice's first tiles while the block works on the sample.
    Sample<Items, Group> sample(row, args.sample_stretch);
    for (u32 ahead = 0; ahead < args.prefetch_places; ahead += tile_places) {
        request(begin + ahead + own_offset);
    }
    Block<Items, Bins> block;
    const Bar bar = find_bar(block, sample, args);

    u32 count = 0;
    for (u32 tile = begin; tile < end; tile += tile_places) {
        const u32 place = tile + own_offset;
        request(place + args.prefetch_places);
        u32 keys[Items];
        row.load(place, keys);
        const u32 to_beat = bar.key_to_beat(place);
        const u32 passed = mask_of(keys, [&](u32 key) { return key > to_beat; });

        const u32 own = count_ones(passed);
        const Sums sums = block.sums(own);
        const u32 first_slot = count + sums.before;
        count += sums.total;
        if (count > lists.capacity) {
            break;
        }
        // Few values pass, so it is cheaper to queue their places and read them again from the
        // cache than to test every register.
        const auto queue_places = [&](u32* queue) {
            u32* next = queue + own;
            for (u32 left = passed; left != 0; left ^= 1u << highest_bit(left)) {
                *--next = place + highest_bit(left);
            }
        };
        block.pack(first_slot, own, queue_places, [&](u32 slot, u32 kept_place) {
            kept_keys[slot] = key_of(row.origin[kept_place]);
            kept_columns[slot] = kept_place - row.begin;
        });
    }
    if (thread_index() == 0) {
        global<u32>(lists.counts)[block_index()] = count;
    }
}
