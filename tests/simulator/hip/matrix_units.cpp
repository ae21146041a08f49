// WMMA and MFMA, with the hardware's layouts. The formulas are those that AMD's matrix instruction
// calculator prints. In all of them lane l holds row l % 16 of A, and that column of B and of D.
#include "matrix_units.h"

#include "engine.h"
#include <immintrin.h>
#include <string.h>

namespace sim {
namespace {

// `part` is l / 16, `i` counts a lane's 16-bit values and `v` its sums.
struct Rdna3 {
    static constexpr uint32_t lanes = 32, depth = 16, values = 16;
    static constexpr uint32_t k(uint32_t, uint32_t i) {
        return i;
    }
    static constexpr uint32_t row(uint32_t part, uint32_t v) {
        return 2 * v + part;
    }
};

struct Rdna4 {
    static constexpr uint32_t lanes = 32, depth = 16, values = 8;
    static constexpr uint32_t k(uint32_t part, uint32_t i) {
        return 8 * (i / 4) + 4 * part + i % 4;
    }
    static constexpr uint32_t row(uint32_t part, uint32_t v) {
        return 8 * part + v;
    }
};

template <uint32_t Depth>
struct Cdna {
    static constexpr uint32_t lanes = 64, depth = Depth, values = Depth / 4;
    static constexpr uint32_t k(uint32_t part, uint32_t i) {
        return values * part + i;
    }
    static constexpr uint32_t row(uint32_t part, uint32_t v) {
        return 4 * part + v;
    }
};

using Row = float __attribute__((vector_size(32)));

// A matrix by k, then by row or column.
template <uint32_t Depth>
struct Operand {
    alignas(16) uint16_t stored[Depth][16];
    Row dequantized[Depth][2];

    void dequantize(const MatrixOperands& kind) {
        const float least_normal = kind.is_bf16 ? 0x1p-126f : 0x1p-14f;
        const float least = kind.drops_subnormals ? least_normal : 0.0f;
        for (uint32_t i = 0; i < 2 * Depth; ++i) {
            const __m128i eight = reinterpret_cast<const __m128i*>(stored)[i];
            const Row values = kind.is_bf16
                                   ? Row(_mm256_slli_epi32(_mm256_cvtepu16_epi32(eight), 16))
                                   : Row(_mm256_cvtph_ps(eight));
            dequantized[i / 2][i % 2] = values < least && values > -least ? Row{} : values;
        }
    }
};

template <typename Layout>
void evaluate(void* const* operands, uint32_t lanes) {
    const auto of = [&](uint32_t lane) -> const MatrixOperands& {
        return *static_cast<const MatrixOperands*>(operands[lane]);
    };
    if (lanes != Layout::lanes) {
        fail("a matrix instruction for %u lanes in a wave of %u", Layout::lanes, lanes);
    }
    Operand<Layout::depth> a, b;
    for (uint32_t lane = 0; lane < lanes; ++lane) {
        if (Layout::values == Layout::depth && lane >= 16) {
            if (memcmp(of(lane).a, of(lane - 16).a, 32) ||
                memcmp(of(lane).b, of(lane - 16).b, 32)) {
                fail("lanes %u and %u give WMMA different operands", lane - 16, lane);
            }
            continue;
        }
#pragma GCC unroll 16
        for (uint32_t i = 0; i < Layout::values; ++i) {
            const uint32_t k = Layout::k(lane / 16, i);
            a.stored[k][lane % 16] = static_cast<const uint16_t*>(of(lane).a)[i];
            b.stored[k][lane % 16] = static_cast<const uint16_t*>(of(lane).b)[i];
        }
    }
    a.dequantize(of(0));
    b.dequantize(of(0));

    float d[16][16];
    for (uint32_t row = 0; row < 16; ++row) {
        Row sums[2] = {};
#pragma GCC unroll 16
        for (uint32_t k = 0; k < Layout::depth; ++k) {
            const float factor = reinterpret_cast<const float*>(a.dequantized[k])[row];
            sums[0] += factor * b.dequantized[k][0];
            sums[1] += factor * b.dequantized[k][1];
        }
        memcpy(d[row], sums, sizeof sums);
    }
    for (uint32_t lane = 0; lane < lanes; ++lane) {
#pragma GCC unroll 8
        for (uint32_t v = 0; v < 256 / Layout::lanes; ++v) {
            of(lane).d[v] += d[Layout::row(lane / 16, v)][lane % 16];
        }
    }
}

} // namespace

void multiply_matrices(MatrixOperands own) {
    static constexpr Collective units[] = {{"WMMA", evaluate<Rdna3>},
                                           {"WMMA", evaluate<Rdna4>},
                                           {"MFMA", evaluate<Cdna<16>>},
                                           {"MFMA", evaluate<Cdna<8>>}};
    join_warp(units[static_cast<int>(own.unit)], &own);
}

} // namespace sim
