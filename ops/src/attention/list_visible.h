// Lists the cells that a row of the mask shows, in order. Each warp has a stretch of the row, which
// it reads twice: to count, and then to write from where the warps before it end.
#pragma once

#include "attention/gather_args.h"
#include "attention/rows.h"

struct MaskPiece {
    Vector<u16, 8> words;

    DEVICE u32 visible() const {
        u32 count = 0;
#pragma unroll
        for (const u16 word : words.at) {
            count += word != HIDDEN;
        }
        return count;
    }
};

DEVICE void list_visible(const ListVisibleArgs& args) {
    pdl_launch_dependents();
    const u32 token = block_index() % args.tokens, sequence = block_index() / args.tokens;
    const auto* const row =
        global<const MaskPiece>(row_address(args.mask, token, 0, sequence % args.mask_sequences));
    u32* const cells = global<u32>(args.cells) + u64{block_index()} * args.capacity;
    u16* const words = global<u16>(args.words) + u64{block_index()} * args.capacity;
    const u32 stretch = divide_up(args.pieces, warp_count());
    const u32 start = warp_index() * stretch, end = lesser(start + stretch, args.pieces);
    pdl_wait();

    u32 count = 0;
#pragma unroll 4
    for (u32 piece = start + lane_index(); piece < end; piece += WARP_SIZE) {
        count += MaskPiece(row[piece]).visible();
    }
    count = warp_sum(count);
    u32* const counts = reinterpret_cast<u32*>(shared_memory());
    if (lane_index() == 0) {
        counts[warp_index()] = count;
    }
    block_barrier();
    u32 next = 0, total = 0;
    for (u32 warp = 0; warp < warp_count(); ++warp) {
        next = warp == warp_index() ? total : next;
        total += counts[warp];
    }

    for (u32 first = start; first < end; first += WARP_SIZE) {
        const u32 index = first + lane_index();
        const MaskPiece piece = row[lesser(index, end - 1)];
        const u32 own = index < end ? piece.visible() : 0, so_far = warp_running_sum(own);
        u32 at = next + so_far - own;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            // A mask that shows more than it promised loses its last cells.
            if (own > 0 && piece.words.at[i] != HIDDEN && at < args.capacity) {
                cells[at] = 8 * index + i;
                words[at++] = piece.words.at[i];
            }
        }
        next += shuffle(so_far, WARP_SIZE - 1);
    }
    for (u32 at = total + thread_index(); at < args.capacity; at += thread_count()) {
        cells[at] = ~0u;
        words[at] = HIDDEN;
    }
}
