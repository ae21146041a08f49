// ldmatrix and mma.sync, with the hardware's layouts.
#include "dot.h"
#include "operands.h"
#include "sm75.h"
#include "sm80.h"

namespace {

struct Load {
    u32* words;
    const u8* row;
};

void evaluate_load(void* const* operands, u32 lanes) {
    const auto of = [&](u32 lane) { return *static_cast<const Load*>(operands[lane]); };
    for (u32 lane = 0; lane < lanes; ++lane) {
        for (u32 matrix = 0; matrix < 4; ++matrix) {
            const u8* const row = of(8 * matrix + lane / 4).row;
            of(lane).words[matrix] = reinterpret_cast<const u32*>(row)[lane % 4];
        }
    }
}

void evaluate_transposed_load(void* const* operands, u32 lanes) {
    const auto of = [&](u32 lane) { return *static_cast<const Load*>(operands[lane]); };
    for (u32 lane = 0; lane < lanes; ++lane) {
        for (u32 matrix = 0; matrix < 4; ++matrix) {
            const auto element = [&](u32 row) -> u32 {
                return reinterpret_cast<const u16*>(of(8 * matrix + row).row)[lane / 4];
            };
            of(lane).words[matrix] = element(lane % 4 * 2) | element(lane % 4 * 2 + 1) << 16;
        }
    }
}

template <typename Sum, typename Format>
struct Product {
    Sum* d;
    const u32* a;
    const u32* b;
    Format format;
};

// A row of A or a column of B is eight words: those of its four lanes, and then their second ones.
template <typename Operands, typename Dot>
void evaluate_product(void* const* operands, u32 lanes, Dot dot) {
    const auto of = [&](u32 lane) { return *static_cast<const Operands*>(operands[lane]); };
    u32 a[16][8], b[8][8];
    for (u32 lane = 0; lane < lanes; ++lane) {
        for (u32 half = 0; half < 2; ++half) {
            a[lane / 4][4 * half + lane % 4] = of(lane).a[2 * half];
            a[lane / 4 + 8][4 * half + lane % 4] = of(lane).a[2 * half + 1];
            b[lane / 4][4 * half + lane % 4] = of(lane).b[half];
        }
    }
    for (u32 lane = 0; lane < lanes; ++lane) {
        for (u32 i = 0; i < 4; ++i) {
            of(lane).d[i] += dot(a[lane / 4 + i / 2 * 8], b[lane % 4 * 2 + i % 2], of(0).format);
        }
    }
}

using FloatProduct = Product<float, ElementFormat>;
void evaluate_floats(void* const* operands, u32 lanes) {
    evaluate_product<FloatProduct>(operands, lanes, [](u32* a, u32* b, ElementFormat format) {
        const __m256 terms = sim::dequantize(a, format) * sim::dequantize(b, format) +
                             sim::dequantize(a + 4, format) * sim::dequantize(b + 4, format);
        float sum = 0.0f;
        for (int i = 0; i < 8; ++i) {
            sum += terms[i];
        }
        return sum;
    });
}

using ByteProduct = Product<i32, bool>;
void evaluate_bytes(void* const* operands, u32 lanes) {
    evaluate_product<ByteProduct>(operands, lanes, [](u32* a, u32* b, bool is_signed) {
        i32 sum = 0;
        for (int i = 0; i < 8; ++i) {
            sum = is_signed ? dot4(a[i], b[i], sum) : dot4_unsigned(a[i], b[i], sum);
        }
        return sum;
    });
}

} // namespace

void load_matrices(u32 (&words)[4], const u8* row) {
    static constexpr sim::Collective collective = {"ldmatrix", evaluate_load};
    sim::check_shared("a row of ldmatrix", row, 16, 16);
    Load load = {words, row};
    sim::join_warp(collective, &load);
}

void load_transposed(u32 (&words)[4], const u8* row) {
    static constexpr sim::Collective collective = {"ldmatrix.trans", evaluate_transposed_load};
    sim::check_shared("a row of ldmatrix", row, 16, 16);
    Load load = {words, row};
    sim::join_warp(collective, &load);
}

void mma_issue(float* d, const u32* a, const u32* b, ElementFormat format) {
    static constexpr sim::Collective collective = {"mma.sync", evaluate_floats};
    FloatProduct product = {d, a, b, format};
    sim::join_warp(collective, &product);
}

void mma_bytes_issue(i32* d, const u32* a, const u32* b, bool is_signed) {
    static constexpr sim::Collective collective = {"integer mma.sync", evaluate_bytes};
    ByteProduct product = {d, a, b, is_signed};
    sim::join_warp(collective, &product);
}
