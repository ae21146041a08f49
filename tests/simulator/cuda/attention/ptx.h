// kernels-cuda/device/attention/ptx.h, for the CPU. That file says what each name means.
#pragma once

#include "formats/floats.h"
#include "sm75.h"
#include "sm90.h"

DEVICE float fast_exp2(float value) {
    return exp2f(value);
}

template <bool Bf16>
DEVICE u32 pack_pair(float first, float second) {
    return Bf16 ? BF16::convert(first) | BF16::convert(second) << 16 : pack_halves(first, second);
}

void load_transposed(u32 (&words)[4], const u8* row);

DEVICE void store_matrices(u8* row, const u32* words) {
    for (u32 i = 0; i < 4; ++i) {
        const u32 start = shuffle(shared_address(row), 8 * i + lane_index() / 4);
        reinterpret_cast<u32*>(shared_memory() + start)[lane_index() % 4] = words[i];
    }
}

DEVICE void copy_or_clear(bool is_present, u8* destination, u64 source) {
    copy_async(destination, source, is_present ? 16 : 0);
}

DEVICE void arrive_after_copies(u64* barrier) {
    commit_copies();
    await_copies<0>();
    barrier_arrive(barrier);
}

DEVICE void publish_copies() {}

u64 transposed_descriptor(const u8* lines, u32 panel_bytes);

// The descriptor says whether B is transposed.
template <int N, bool Bf16, bool Adds, bool Transposed>
DEVICE void wgmma_with(float (&d)[N / 2], const u32* a, u64 b) {
    if (Transposed != (b >> 16 != 0)) {
        sim::fail("a wgmma whose descriptor is for the other orientation of B");
    }
    if (!Adds) {
        __builtin_memset(d, 0, sizeof d);
    }
    wgmma_issue(d, a, b, N, SIXTEEN_BITS<Bf16>);
}

// A is read at once, so overwriting it before the wait goes unseen.
template <int N, bool Bf16, bool Adds, bool Transposed>
DEVICE void wgmma_with(float (&d)[N / 2], u64 a, u64 b) {
    u32 words[4];
    for (u32 i = 0; i < 4; ++i) {
        const u32 row = warp_index() % 4 * 16 + i % 2 * 8 + lane_index() / 4;
        const u32 address = a * 16 + row * 128 + i / 2 * 16 + lane_index() % 4 * 4;
        words[i] = *reinterpret_cast<u32*>(shared_memory() + (address ^ (address >> 3 & 0x70)));
    }
    wgmma_with<N, Bf16, Adds, Transposed>(d, words, b);
}
