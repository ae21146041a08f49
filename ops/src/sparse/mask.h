// Hides the cells that a row has not picked. A block marks the picked cells of one segment of the
// row in shared memory, and then writes each cell once.
#pragma once

#include "common/functions.h"
#include "common/singles.h"
#include "sparse/args.h"

DEVICE void keep_picks(const KeepPicksArgs& args) {
    pdl_launch_dependents();
    const Position row = locate(block_index(), args.blocks);
    const Position mask_row = locate(block_index(), args.blocks, &args.mask.shape);
    const u32 first = static_cast<u32>(row.i0) * args.segment_cells;
    const u32 count = lesser(args.segment_cells, args.cells - first);
    u8* const is_kept = shared_memory();
    for (u32 i = thread_index(); i < count; i += thread_count()) {
        is_kept[i] = false;
    }
    block_barrier();
    pdl_wait();

    // A negative index becomes one that is too large.
    const auto index_at = [](const View& list, const Position& at) {
        return *global<const u32>(address_at(list, at));
    };
    const auto keep = [&](u32 cell) {
        if (cell - first < count) {
            is_kept[cell - first] = true;
        }
    };
    const auto along = [](Position at, u32 index) { return Position{index, at.i1, at.i2, at.i3}; };
    for (u32 i = thread_index(); i < args.pick_count; i += thread_count()) {
        const u32 pick = index_at(args.picks, along(row, i));
        if (pick >= args.choices || (args.scores.address != 0 &&
                                     !(single_at(args.scores, along(row, pick)) > -infinity()))) {
            continue;
        }
        if (args.members.address == 0) {
            keep(pick);
        }
        for (u32 member = 0; member < args.member_count; ++member) {
            keep(index_at(args.members, {member, pick, 0, 0}));
        }
    }
    for (u32 i = thread_index(); i < args.extra_count; i += thread_count()) {
        keep(index_at(args.extra, along(row, i)));
    }
    block_barrier();

    for (u32 i = thread_index(); i < count; i += thread_count()) {
        const float value =
            is_kept[i] ? load_element(args.mask.elements, along(mask_row, first + i)) : -infinity();
        store_element(args.output, along(row, first + i), value);
    }
}
