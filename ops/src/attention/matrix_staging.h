// How attention_matrix keeps a tile of the cache in shared memory: in FP16, with zeros wherever
// there is no key or a head has ended.
//
// K and V take turns in the same memory. Both are the left operand of their matmul, whose lines
// must run along what is summed, so V is transposed. Each line is padded by a piece, and each
// eighth by half the banks more. Eight lanes then reach all banks, whether they read neighbouring
// lines or two sets of four that are eight apart.
#pragma once

#include "attention/dequantize.h"

constexpr u32 TILE_KEYS = 32;

DEVICE constexpr u32 line_offset(u32 line, u32 values) {
    return line * (2 * values + sizeof(HalfPiece)) + line / 8 * 64;
}

template <int KeySlice, int ValueSlice>
struct StagedTile {
    static constexpr u32 slice_bytes =
        greater(line_offset(TILE_KEYS, KeySlice), line_offset(ValueSlice, TILE_KEYS));

    const AttentionArgs& args;
    const RowTile rows;
    const u32 slices;
    u8* const memory;

    DEVICE u8* key_line(u32 slice, u32 key) const {
        return memory + slice * slice_bytes + line_offset(key, KeySlice);
    }
    DEVICE u8* value_line(u32 slice, u32 column) const {
        return memory + slice * slice_bytes + line_offset(column, TILE_KEYS);
    }

    DEVICE void load_keys(u32 first_key) const {
        load<KeySlice>(args.keys, first_key, [&](u32 slice, u32 column, HalfPiece piece) {
            *reinterpret_cast<HalfPiece*>(key_line(slice, own_key()) + 2 * column) = piece;
        });
    }

    DEVICE void load_values(u32 first_key) const {
        load<ValueSlice>(args.values, first_key, [&](u32 slice, u32 column, HalfPiece piece) {
#pragma unroll
            for (u32 i = 0; i < 8; ++i) {
                reinterpret_cast<u16*>(value_line(slice, column + i))[own_key()] =
                    piece.at[i / 2] >> i % 2 * 16;
            }
        });
    }

  private:
    static DEVICE u32 own_key() {
        return thread_index() % TILE_KEYS;
    }

    // A thread takes a block of its key at a time.
    template <int Slice, typename Store>
    DEVICE void load(const AttentionCache& cache, u32 first_key, Store store) const {
        constexpr u32 slice_blocks = Slice / CACHE_BLOCK;
        const u32 row = rows.cache_row(args, first_key + own_key());
        const u64 address = rows.plane(args, cache) + row * cache.view.strides[1];
        const u32 size = row < args.cache_rows ? cache.size : 0;
#pragma unroll 1
        for (u32 block = thread_index() / TILE_KEYS; block < slices * slice_blocks;
             block += thread_count() / TILE_KEYS) {
            HalfPiece pieces[4] = {};
            if (!has_blocks(cache)) {
#pragma unroll
                for (u32 i = 0; i < 4; ++i) {
                    if (CACHE_BLOCK * block + 8 * i < size) {
                        pieces[i] = global<const HalfPiece>(address)[4 * block + i];
                    }
                }
            } else if (CACHE_BLOCK * block < size) {
                dequantize_block(cache, address, block,
                                 [&](u32 i, HalfPiece piece) { pieces[i] = piece; });
            }
#pragma unroll
            for (u32 i = 0; i < 4; ++i) {
                store(block / slice_blocks, block % slice_blocks * CACHE_BLOCK + 8 * i, pieces[i]);
            }
        }
    }
};
