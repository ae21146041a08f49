// Brings weights into shared memory in their GGUF layout.
//
// Most blocks are an odd number of 2-byte units long, so a decoder needs many convert loads. Those
// are cheap from shared memory and slow from global memory. A team of lanes therefore copies a
// window of a row in aligned 16-byte pieces, four lanes for each chunk, and the window's first byte
// lands `skew` bytes into the team's slots:
//
//     row      ....|....|..xx|xxxx|xxxx|x...|....
//     slots              |..xx|xxxx|xxxx|x...|
//                        <-> skew
#pragma once

#include "formats/span.h"

// The part of a row that four lanes decode together.
template <typename Format>
struct Chunk {
    static constexpr bool is_quantized = Format::block_elements > 1;
    static constexpr u32 elements = is_quantized               ? 4 * SPAN_WEIGHTS
                                    : Format::block_bytes == 4 ? 64
                                                               : 128;
    static constexpr u32 bytes = elements / Format::block_elements * Format::block_bytes;
    // Floating-point rows are staged only when they are aligned.
    static constexpr bool is_aligned = !is_quantized || Format::block_bytes % 16 == 0;

    static DEVICE u32 row_bytes(u32 depth) {
        return depth / Format::block_elements * Format::block_bytes;
    }

    // Copies are faster if both ends are alike modulo 32, and a large team's slots have the room to
    // make them so. Its windows already are if a chunk is a multiple of 8 bytes.
    static DEVICE u32 skew(u64 row, u32 chunk, u32 team = 4) {
        const u32 unit = bytes % 8 == 0 ? 16 : greater(2 * team, 16u);
        return is_aligned ? 0 : (static_cast<u32>(row) + chunk * bytes) & (unit - 1);
    }

    // For each of `rows`, starts copying `team / 4` chunks, of which at least a part lies in the
    // row. Zeros stand in for what lies past its end. `member` is this lane's place in the team,
    // and the rows' slots lie `spacing` apart.
    template <bool ThroughCache = false, int Rows>
    static DEVICE void stage(u8* slots, u32 spacing, const u64 (&rows)[Rows], u32 depth, u32 chunk,
                             u32 team, u32 member) {
        constexpr u32 rounds = divide_up(bytes + (is_aligned ? 0 : 15), 4u * 16);
        const u32 window = team / 4 * bytes;
        const u32 left = row_bytes(depth) - chunk * bytes;
        const auto for_pieces = [&](auto copy) {
#pragma unroll
            for (int i = 0; i < Rows; ++i) {
                const u32 lead = skew(rows[i], chunk, team);
                const u64 source = rows[i] + (chunk * bytes + 16 * member) - lead;
#pragma unroll
                for (u32 round = 0; round < rounds; ++round) {
                    const u32 step = 16 * team * round;
                    const i32 start = 16 * member + step - lead;
                    copy(64 * (round + 1) <= bytes || start < static_cast<i32>(window),
                         slots + i * spacing + 16 * member + step, source + step, start);
                }
            }
        };
        if (left >= window) {
            for_pieces([](bool is_wanted, u8* destination, u64 source, i32) {
                copy_async_if<ThroughCache>(is_wanted, destination, source);
            });
        } else {
            for_pieces([&](bool is_wanted, u8* destination, u64 source, i32 start) {
                if (is_wanted) {
                    copy_async(destination, source, lesser(greater<i32>(left - start, 0), 16));
                }
            });
        }
    }
};

// Waits for the oldest stage of a ring of 1 to 4, each of which is one group of copies.
DEVICE void await_stage(u32 stages) {
    // Separate tests become predicates, where a chain of them would become a jump table.
    await_copies<3>();
    if (stages <= 3) {
        await_copies<2>();
    }
    if (stages <= 2) {
        await_copies<1>();
    }
    if (stages <= 1) {
        await_copies<0>();
    }
    warp_barrier();
}
