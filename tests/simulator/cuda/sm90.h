// kernels-cuda/device/sm90.h, for the CPU. That file says what each name means.
#pragma once

#include "operand_types.h"

DEVICE u32 shared_address(const void* pointer) {
    return static_cast<const u8*>(pointer) - shared_memory();
}

void barrier_init(u64* barrier, u32 arrivals);
DEVICE void barrier_publish() {}
void barrier_arrive(u64* barrier);
void barrier_wait(u64* barrier, u32 parity);
void bulk_copy(u8* destination, u64 source, u32 bytes, u64* barrier);
void barrier_expect(u64* barrier, u32 bytes);

// As the simulator's cuTensorMapEncodeTiled fills it. Lengths along x are in elements.
struct TensorMap {
    u64 address;
    u64 element_bytes;
    u64 shape[3];
    u64 strides[2];
    u64 tile[2];
    u64 unused[7];
};
void tile_copy(u8* destination, const TensorMap& map, u32 x, u32 y, u32 z, u64* barrier);

DEVICE bool is_elected() {
    return shuffle(0, 0) == static_cast<int>(lane_index());
}

template <int Count>
DEVICE void lower_registers() {}
template <int Count>
DEVICE void raise_registers() {}

u64 wgmma_descriptor(const u8* tile, u32 step);
void wgmma_fence();
void wgmma_commit();
void wgmma_wait(int pending);
void wgmma_issue(float* d, const u32* a, u64 b, u32 n, ElementFormat format);

template <int Pending>
DEVICE void wgmma_wait() {
    wgmma_wait(Pending);
}

template <typename T, int Count>
DEVICE void pin_registers(T (&)[Count]) {}

template <int N, ElementFormat Operands>
DEVICE void wgmma(float (&d)[N / 2], const u32* a, u64 b) {
    static_assert(N >= 8 && N <= 256 && N % 8 == 0);
    wgmma_issue(d, a, b, N, Operands);
}
