// A block's work, listed once in shared memory, so that loads can run ahead into the next item
// without waiting for its routes.
#pragma once

#include "matmul/token_tiles.h"
#include "warpgroups.h"

// `stream::LISTED_ITEMS`. Those past the block's last have no lines.
constexpr u32 LISTED_ITEMS = 64;

struct alignas(16) ListedItem {
    WorkItem item;
    TokenTile tile;
    u32 matrix;
    // Of 8 pairs, which is a warp's share.
    u32 first_strip;
    u32 strips;
    // The low bits, which decide the rows' skews.
    u32 weights_offset;
    // The address of its first chunk's activations.
    u64 activations;
};
static_assert(sizeof(ListedItem) == 64);

// All items are equally long. If the last round has so few that there is a block for each of their
// warpgroups, they are dealt out so, and take about half as long. A block barrier must follow.
DEVICE const ListedItem* list_items(const TensorCoreArgs& args, u8* memory, u32 chunk_bytes) {
    ListedItem* const items = reinterpret_cast<ListedItem*>(memory);
    if (thread_index() >= LISTED_ITEMS) {
        return items;
    }
    ListedItem& own = items[thread_index()];
    const u32 count = live_tiles(args) * args.row_tiles * args.splits;
    const u32 round_start = thread_index() * block_count(), groups = args.row_warps / GROUP_WARPS;
    const u32 pieces = (count - round_start) * groups <= block_count() ? groups : 1;
    const u32 index = round_start + block_index() / pieces, strips = args.row_warps / pieces;
    if (index < count) {
        const WorkItem item(args, index);
        const TokenTile tile(args, item.token_tile);
        const u64 chunk = u64{item.token_tile} * args.chunks + item.first_chunk;
        own = {item,
               tile,
               tile.plane.matrix(args.matmul),
               item.row_tile * args.row_warps + block_index() % pieces * strips,
               strips,
               static_cast<u32>(tile.plane.weights_offset(args.matmul)),
               args.converted + chunk * chunk_bytes};
    } else {
        own.tile.lines = 0;
    }
    return items;
}
