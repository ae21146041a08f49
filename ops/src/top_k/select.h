// The exact TOP_K of one row by one block, from top_k_sift's candidates or from the row itself.
#pragma once

#include "top_k/block.h"

// A whole row as a list.
template <int Items, int Group>
struct RowList {
    Row<Group> row;
    u32 chunks;
    u32 keys[Items];
    u32 place;

    DEVICE explicit RowList(Row<Group> row) : row(row), chunks(divide_up<u32>(row.end, Items)) {}

    DEVICE void load(u32 chunk) {
        place = chunk * Items;
        row.load(place, keys);
#pragma unroll
        for (u32& key : keys) {
            key = key_of(key);
        }
        if (place < row.begin || place + Items > row.end) {
#pragma unroll
            for (int i = 0; i < Items; ++i) {
                keys[i] = row.holds(place + i) ? keys[i] : NO_KEY;
            }
        }
    }

    DEVICE void get_columns(u32 (&columns)[Items]) const {
#pragma unroll
        for (int i = 0; i < Items; ++i) {
            columns[i] = place - row.begin + i;
        }
    }
};

// The candidates of a row's slices as one list. Every slice starts a new chunk. In each warp, lane
// s knows slice s, so finding a chunk takes no barrier.
template <int Items>
struct CandidateList {
    const TopKLists& lists;
    u32 first_list;
    u32 slice_count;
    u32 slice_first_chunk;
    u32 chunks;
    u32 keys[Items];
    u32 first_slot;

    DEVICE CandidateList(const TopKLists& lists, u32 row)
        : lists(lists), first_list(row * lists.slices) {
        const u32* counts = global<const u32>(lists.counts) + first_list;
        slice_count = lane_index() < lists.slices ? counts[lane_index()] : 0;
        const u32 slice_chunks = divide_up<u32>(slice_count, Items);
        const u32 running = warp_running_sum(slice_chunks);
        slice_first_chunk = running - slice_chunks;
        chunks = shuffle(running, WARP_SIZE - 1);
    }

    DEVICE bool holds_best(u32 k) const {
        return warp_ballot(slice_count > lists.capacity) == 0 && warp_sum(slice_count) >= k;
    }

    DEVICE void load(u32 chunk) {
        u32 slice = 0;
#pragma unroll
        for (int step = WARP_SIZE / 2; step > 0; step /= 2) {
            slice += shuffle(slice_first_chunk, slice + step) <= chunk ? step : 0;
        }
        const u32 offset = (chunk - shuffle(slice_first_chunk, slice)) * Items;
        const u32 count = shuffle(slice_count, slice);
        const u32 present = chunk < chunks ? count - offset : 0;

        // Threads past the end read the first chunk, which costs less than a branch.
        first_slot = chunk < chunks ? (first_list + slice) * lists.capacity + offset : 0;
        load_words<Items>(global<const u32>(lists.keys) + first_slot, keys);
#pragma unroll
        for (u32 i = 0; i < Items; ++i) {
            keys[i] = i < present ? keys[i] : NO_KEY;
        }
    }

    DEVICE void get_columns(u32 (&columns)[Items]) const {
        load_words<Items>(global<const u32>(lists.columns) + first_slot, columns);
    }
};

// The lowest `count` of the set bits.
DEVICE u32 lowest_bits(u32 bits, u32 count) {
    if (count == 0) {
        return 0;
    }
    while (static_cast<u32>(count_ones(bits)) > count) {
        bits ^= 1u << highest_bit(bits);
    }
    return bits;
}

// Writes the columns of the list's k best keys, in the list's order.
template <int Items, int Bins, typename List>
DEVICE void write_best(List& list, u32 k, u32* output) {
    Block<Items, Bins> block;
    Cut cut = block.find_cut(list, k, 0);
    sweep(list, false, [&] {
        u32 columns[Items];
        list.get_columns(columns);
        const u32 above = mask_of(list.keys, [&](u32 key) { return key > cut.key; });
        const u32 tied =
            cut.ties == 0 ? 0 : mask_of(list.keys, [&](u32 key) { return key == cut.key; });

        // A tile has fewer than 2^16 keys, so one sum carries both counts.
        const Sums sums = block.sums(count_ones(above) | count_ones(tied) << 16);
        const u32 ties_before = lesser(sums.before >> 16, cut.ties);
        const u32 chosen = above | lowest_bits(tied, cut.ties - ties_before);
        const auto queue_columns = [&](u32* queue) {
#pragma unroll
            for (int i = 0; i < Items; ++i) {
                if (chosen >> i & 1) {
                    *queue++ = columns[i];
                }
            }
        };
        block.pack((sums.before & 0xffff) + ties_before, count_ones(chosen), queue_columns,
                   [&](u32 slot, u32 column) { output[slot] = column; });

        const u32 ties_taken = lesser(sums.total >> 16, cut.ties);
        output += (sums.total & 0xffff) + ties_taken;
        cut.ties -= ties_taken;
    });
}

template <int Items, int Bins, int Group, bool Sifted>
DEVICE void select_row(const TopKRows& rows, const TopKLists& lists) {
    u32* output = output_row(rows, block_index());
    if constexpr (Sifted) {
        CandidateList<Items> candidates(lists, block_index());
        if (candidates.holds_best(rows.k)) {
            write_best<Items, Bins>(candidates, rows.k, output);
            return;
        }
    }
    RowList<Items, Group> row(Row<Group>(rows, block_index()));
    write_best<Items, Bins>(row, rows.k, output);
}

template <int Items, int Bins, int Group, bool Sifted>
DEVICE void top_k_select(const TopKArgs& args) {
    pdl_launch_dependents();
    pdl_wait();
    select_row<Items, Bins, Group, Sifted>(args.rows, args.lists);
}
