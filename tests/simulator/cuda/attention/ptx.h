// kernels-cuda/device/attention_ptx.h, for the CPU. That file says what each name means.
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
