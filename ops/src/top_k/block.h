// What the threads of a TOP_K block compute together: sums, ranges and the key of a given rank.
//
// The functions take a list of keys. It is dealt out in chunks of `Items` neighbours, one to a
// thread, and a tile is one such round. A list has:
//
//   keys             this thread's chunk of the current tile, filled out with NO_KEY
//   chunks           the number of chunks, each of which has a key
//   load(chunk)      makes `chunk` the thread's current one; all threads call it together
#pragma once

#include "top_k/row.h"

// Where a list divides. Chosen are the keys above `key`, and the first `ties` that equal it.
struct Cut {
    u32 key;
    u32 ties;
};

// A sum over the threads before this one, and over all.
struct Sums {
    u32 before;
    u32 total;
};

// The `size` keys just above `floor`.
struct KeyRange {
    u32 floor;
    u32 size;
};

DEVICE int highest_bit(u32 bits) {
    return 31 - leading_zeros(bits);
}

// Bit i says whether `test` holds for key i.
template <int Items, typename Test>
DEVICE u32 mask_of(const u32 (&keys)[Items], Test test) {
    u32 mask = 0;
#pragma unroll
    for (int i = 0; i < Items; ++i) {
        if (test(keys[i])) {
            mask |= 1u << i;
        }
    }
    return mask;
}

// Calls `visit` with each tile current. A list of one tile stays in registers from the first
// sweep on; a longer one is read again.
template <typename List, typename Visit>
DEVICE void sweep(List& list, bool first_sweep, Visit visit) {
    for (u32 first = 0; first < list.chunks; first += thread_count()) {
        if (first_sweep || list.chunks > thread_count()) {
            list.load(first + thread_index());
        }
        visit();
    }
}

// The warps whose results one lane collects, so that a block may have 1024 threads.
constexpr u32 WARPS_PER_LANE = (1024 / WARP_SIZE + WARP_SIZE - 1) / WARP_SIZE;

// A block of at most WARPS_PER_LANE * WARP_SIZE warps, with `Bins` histogram bins for each thread.
// All threads call each method together.
template <int Items, int Bins>
class Block {
    static_assert(Bins < Items, "the histogram and its spare bins must fit the work area");

  public:
    DEVICE Sums sums(u32 value) {
        const u32 running = warp_running_sum(value);
        const Mail<u32> mail = exchange(running);
        u32 earlier = lane_index() < warp_index() ? mail.at[0] : 0;
        u32 all = mail.at[0];
#pragma unroll
        for (u32 i = 1; i < WARPS_PER_LANE; ++i) {
            earlier += i * WARP_SIZE + lane_index() < warp_index() ? mail.at[i] : 0;
            all += mail.at[i];
        }
        return {warp_sum(earlier) + running - value, warp_sum(all)};
    }

    DEVICE u32 largest(u32 value) {
        return largest_in(exchange(warp_max(value)), [](u32 of_warp) { return of_warp; });
    }

    // The cut that chooses the list's `rank` best keys, or up to `slack` more if that saves a pass.
    //
    // This is a radix select whose digits follow the data: each pass spreads the range that holds
    // the cut over all bins, so keys that crowd together cost no more than keys far apart.
    template <typename List>
    DEVICE Cut find_cut(List& list, u32 rank, u32 slack) {
        own_bins() = {};
        KeyRange range = range_of_cut(list, rank);
        const int digit_bits = highest_bit(Bins * thread_count());
        while (true) {
            const int shift = greater(highest_bit(range.size - 1) + 1 - digit_bits, 0);
            count_keys(list, range, shift);
            const OwnBins counts = own_bins();
            own_bins() = {};
            const Sums counted = sums(sum_of(counts));
            if (counted.total < rank) {
                return {range.floor, rank - counted.total};
            }

            const Crossing crossing = find_bin(counts, counted.total - counted.before, rank);
            const u32 skipped = crossing.bin << shift;
            range = {range.floor + skipped, lesser(range.size - skipped, 1u << shift)};
            rank = crossing.rank;
            if (crossing.count - rank <= slack) {
                return {range.floor, 0};
            }
            if (shift == 0) {
                return {range.floor + 1, rank};
            }
        }
    }

    // Gathers a few words from each thread, so that neighbouring lanes write neighbouring slots.
    // `fill(queue)` gives this thread's `count` words, whose slots start at `first_slot` and follow
    // those of the thread before. Then `write(slot, word)` is called for each word. A barrier must
    // have passed since the last use of the block.
    template <typename Fill, typename Write>
    DEVICE void pack(u32 first_slot, u32 count, Fill fill, Write write) {
        const u32 warp_first = shuffle(first_slot, 0);
        const u32 warp_end = shuffle(first_slot + count, WARP_SIZE - 1);
        u32* queue = work_area() + warp_index() * WARP_SIZE * Items;
        fill(queue + (first_slot - warp_first));
        warp_barrier();
#pragma unroll 1
        for (u32 slot = warp_first + lane_index(); slot < warp_end; slot += WARP_SIZE) {
            write(slot, queue[slot - warp_first]);
        }
    }

  private:
    using Pair = Vector<u32, 2>;
    using OwnBins = Vector<u32, Bins>;
    template <typename T>
    using Mail = Vector<T, WARPS_PER_LANE>;

    // The bin that holds the cut, the keys in it, and the cut's rank among them.
    struct alignas(32) Crossing {
        u32 bin;
        u32 count;
        u32 rank;
    };

    // The start of shared memory. A word for each key of a tile follows: the work area, which holds
    // first the histogram and then the warps' queues.
    struct Header {
        Pair mail[2][WARPS_PER_LANE * WARP_SIZE];
        Crossing crossing;
    };

    // Exchanges use the two rows of mail in turn, so that each needs only one barrier.
    u32 turn = 0;

    DEVICE static Header& header() {
        return *reinterpret_cast<Header*>(shared_memory());
    }
    DEVICE static u32* work_area() {
        return reinterpret_cast<u32*>(shared_memory() + sizeof(Header));
    }
    DEVICE static OwnBins& own_bins() {
        return reinterpret_cast<OwnBins*>(work_area())[thread_index()];
    }

    // Gives lane w the values of the last lanes of warps w, w + WARP_SIZE and so on, or zero where
    // there is no such warp.
    template <typename T>
    DEVICE Mail<T> exchange(T value) {
        T* mail = reinterpret_cast<T*>(header().mail[turn]);
        turn ^= 1;
        if (lane_index() == WARP_SIZE - 1) {
            mail[warp_index()] = value;
        }
        block_barrier();
        Mail<T> own;
#pragma unroll
        for (u32 i = 0; i < WARPS_PER_LANE; ++i) {
            const u32 warp = i * WARP_SIZE + lane_index();
            own.at[i] = warp < warp_count() ? mail[warp] : T{};
        }
        return own;
    }

    template <typename T, typename Pick>
    DEVICE static u32 largest_in(const Mail<T>& mail, Pick pick) {
        u32 most = pick(mail.at[0]);
#pragma unroll
        for (u32 i = 1; i < WARPS_PER_LANE; ++i) {
            most = greater(most, pick(mail.at[i]));
        }
        return warp_max(most);
    }

    // A range up to the best key. The key of `rank` is in it or is its floor, so a list that is
    // mostly -inf is settled by the first pass.
    template <typename List>
    DEVICE KeyRange range_of_cut(List& list, u32 rank) {
        // Negating reverses the order of keys but leaves NO_KEY last, so a maximum finds the least.
        u32 high = NO_KEY;
        u32 negated_low = NO_KEY;
        sweep(list, true, [&] {
#pragma unroll
            for (const u32 key : list.keys) {
                high = greater(high, key);
                negated_low = greater(negated_low, 0u - key);
            }
        });
        // If the threads' best keys are enough to fill the rank, no lesser key matters.
        if (rank <= lesser(list.chunks, thread_count())) {
            negated_low = 0u - high;
        }
        const Mail<Pair> mail = exchange(Pair{{warp_max(high), warp_max(negated_low)}});
        const u32 low = 0u - largest_in(mail, [](Pair of_warp) { return of_warp.at[1]; });
        return {low, largest_in(mail, [](Pair of_warp) { return of_warp.at[0]; }) - low};
    }

    template <typename List>
    DEVICE void count_keys(List& list, KeyRange range, int shift) {
        // Other keys go to a spare bin for each lane, which costs less than branching around them.
        const u32 spare = Bins * thread_count() + lane_index();
        sweep(list, false, [&] {
#pragma unroll
            for (const u32 key : list.keys) {
                const u32 offset = key - range.floor - 1;
                atomic_add(work_area() + (offset < range.size ? offset >> shift : spare), 1);
            }
        });
        block_barrier();
    }

    DEVICE static u32 sum_of(const OwnBins& counts) {
        u32 sum = 0;
#pragma unroll
        for (const u32 count : counts.at) {
            sum += count;
        }
        return sum;
    }

    // The bin of the key of `rank`. `from_own` keys are in this thread's bins or above.
    DEVICE Crossing find_bin(const OwnBins& counts, u32 from_own, u32 rank) {
        u32 above = from_own - sum_of(counts);
        if (above < rank && rank <= from_own) {
#pragma unroll
            for (int i = Bins - 1; i >= 0; --i) {
                if (above < rank) {
                    header().crossing.bin = thread_index() * Bins + i;
                    header().crossing.count = counts.at[i];
                    header().crossing.rank = rank - above;
                }
                above += counts.at[i];
            }
        }
        block_barrier();
        return header().crossing;
    }
};
