// A platform.h's copies from global to shared memory, for platforms that have none in the
// background. These pass through registers, and end before they return.
#pragma once

constexpr bool COPIES_IN_BACKGROUND = false;

DEVICE void copy_async(u8* destination, u64 source, u32 bytes) {
    Vector<u32, 4> piece = {};
    if (bytes > 0) {
        piece = *global<const Vector<u32, 4>>(source);
    }
#pragma unroll
    for (u32 i = 0; i < 4; ++i) {
        piece.at[i] &= bytes >= 4 * i + 4 ? ~0u : bytes > 4 * i ? (1u << 8 * (bytes % 4)) - 1 : 0;
    }
    *reinterpret_cast<Vector<u32, 4>*>(destination) = piece;
}
template <bool ThroughCache = false>
DEVICE void copy_async_if(bool is_wanted, u8* destination, u64 source) {
    if (is_wanted) {
        copy_async(destination, source, 16);
    }
}
DEVICE void commit_copies() {}
template <int Pending>
DEVICE void await_copies() {}

// Only a hint, for which these cards have no instruction that all their generations share.
DEVICE void prefetch(u64) {}
