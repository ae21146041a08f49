// clang's builtins for AMD GPUs, on the CPU.
#pragma once

#include "matrix_units.h"
#include "warp.h"
#include <math.h>

inline uint32_t __builtin_amdgcn_workitem_id_x() {
    return sim::current_thread;
}

// ---- Order. A thread is never interrupted, so plain accesses are atomic. ----

inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_s_barrier() {
    sim::join_block();
}
// Real lanes run in step. These do not, so a kernel that relies on that unannounced fails here.
inline void __builtin_amdgcn_wave_barrier() {
    sim::warp_barrier();
}

#define __scoped_atomic_fetch_add(target, value, order, scope) ((*(target) += (value)) - (value))

// ---- Between lanes ----

inline int32_t __builtin_amdgcn_ds_bpermute(int byte, int32_t value) {
    return sim::read_lane(value, byte / 4 & (sim::launch.warp_size - 1));
}

// Lane i of each row of 16 reads the lane of the other row that nibble i of the selectors names.
inline uint32_t __builtin_amdgcn_permlanex16(uint32_t, uint32_t value, uint32_t low, uint32_t high,
                                             bool, bool) {
    const uint32_t lane = sim::current_thread % 32;
    const uint32_t named = (uint64_t{high} << 32 | low) >> 4 * (lane % 16) & 15;
    return sim::read_lane(value, (~lane & 16) | named);
}

template <typename Mask>
Mask ballot_of_wave(bool condition) {
    if (sim::launch.warp_size != 8 * sizeof(Mask)) {
        sim::fail("a ballot of %zu lanes in a wave of %u", 8 * sizeof(Mask), sim::launch.warp_size);
    }
    return sim::reduce<Mask, sim::sum>(Mask{condition} << sim::current_thread % (8 * sizeof(Mask)));
}
#define __builtin_amdgcn_ballot_w32 ballot_of_wave<uint32_t>
#define __builtin_amdgcn_ballot_w64 ballot_of_wave<uint64_t>

// ---- Arithmetic ----

namespace sim {

template <typename T, int N>
using Lanes __attribute__((vector_size(sizeof(T) * N))) = T;

inline Lanes<char, 16> bytes_of(uint32_t low, uint32_t high = 0) {
    return Lanes<char, 16>(Lanes<uint32_t, 4>{low, high});
}

} // namespace sim

// A selector's byte picks byte 0 to 7; the sign of byte 1, 3, 5 or 7; zero; or from 13 on, ones.
inline uint32_t __builtin_amdgcn_perm(uint32_t high, uint32_t low, uint32_t selector) {
    const auto bytes = sim::bytes_of(low, high);
    const auto choices = sim::bytes_of(selector);
    if (__builtin_constant_p(selector) && (selector & 0xf8f8f8f8) == 0) {
        return sim::Lanes<uint32_t, 4>(__builtin_ia32_pshufb128(bytes, choices))[0];
    }
    using Bytes = sim::Lanes<char, 16>;
    const Bytes signs =
        __builtin_ia32_pshufb128(Bytes(sim::Lanes<int8_t, 16>(bytes) < 0),
                                 Bytes{-1, -1, -1, -1, -1, -1, -1, -1, 1, 3, 5, 7, -1, -1, -1, -1});
    const Bytes ones = Bytes(sim::Lanes<uint8_t, 16>(choices) > 12);
    return sim::Lanes<uint32_t, 4>(__builtin_ia32_pshufb128(bytes | signs, choices) | ones)[0];
}

inline uint32_t __builtin_amdgcn_alignbit(uint32_t high, uint32_t low, uint32_t bits) {
    return (uint64_t{high} << 32 | low) >> bits % 32;
}

inline int32_t __builtin_amdgcn_sudot4(bool a_has_signs, uint32_t a, bool b_has_signs, uint32_t b,
                                       int32_t sum, bool) {
    const auto dequantize = [](bool has_signs, uint32_t word) {
        return has_signs ? __builtin_ia32_pmovsxbw128(sim::bytes_of(word))
                         : __builtin_ia32_pmovzxbw128(sim::bytes_of(word));
    };
    const auto pairs =
        __builtin_ia32_pmaddwd128(dequantize(a_has_signs, a), dequantize(b_has_signs, b));
    return sum + pairs[0] + pairs[1];
}
inline int32_t __builtin_amdgcn_sdot4(uint32_t a, uint32_t b, int32_t sum, bool clamp) {
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, clamp);
}

// Of two FP16 values. It rounds to F32 on the way, which moves a rare near-tie by one unit in the
// last place.
template <typename Two>
Two fused_halves(Two a, Two b, Two c) {
    const auto dequantize = [](Two two) {
        return __builtin_ia32_vcvtph2ps(
            sim::Lanes<short, 8>(sim::bytes_of(__builtin_bit_cast(uint32_t, two))));
    };
    const auto halves = __builtin_ia32_vcvtps2ph(dequantize(a) * dequantize(b) + dequantize(c), 0);
    return __builtin_bit_cast(Two, uint32_t{sim::Lanes<uint32_t, 4>(halves)[0]});
}
#define __builtin_elementwise_fma fused_halves

// These two neither read nor write subnormal numbers.
inline float without_subnormal(float value) {
    return fabsf(value) < 0x1p-126f ? copysignf(0.0f, value) : value;
}
inline float __builtin_amdgcn_exp2f(float value) {
    return without_subnormal(exp2f(value));
}
inline float __builtin_amdgcn_rcpf(float value) {
    return without_subnormal(1.0f / without_subnormal(value));
}

// ---- Matrices ----

template <sim::MatrixUnit Unit, bool Bf16, bool DropsSubnormals, typename Operand, typename Sums>
Sums matrix_builtin(Operand a, Operand b, Sums sums, int = 0, int = 0, int = 0) {
    sim::multiply_matrices({Unit, Bf16, DropsSubnormals, &a, &b, reinterpret_cast<float*>(&sums)});
    return sums;
}

// The build defines SIMULATED_MATRIX as the table's name for the card's instructions.
#define MATRIX(unit, bf16)                                                                         \
    matrix_builtin<sim::MatrixUnit::unit, bf16,                                                    \
                   __builtin_strcmp(SIMULATED_MATRIX, "MfmaCdna2") == 0>
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 MATRIX(Rdna3, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 MATRIX(Rdna3, true)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12 MATRIX(Rdna4, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12 MATRIX(Rdna4, true)
#define __builtin_amdgcn_mfma_f32_16x16x16f16 MATRIX(Cdna, false)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k MATRIX(Cdna, true)
#define __builtin_amdgcn_mfma_f32_16x16x8bf16 MATRIX(CdnaHalfDepth, true)
