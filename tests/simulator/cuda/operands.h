// What tensor cores make of the words of their operands.
#pragma once

#include "common.h"
#include <immintrin.h>

namespace sim {

// Two values for each of four words. A word of TF32 is one value, and a zero.
inline __m256 dequantize(const void* words, ElementFormat format) {
    const __m128i bits = _mm_loadu_si128(static_cast<const __m128i*>(words));
    switch (format) {
    case ElementFormat::F32:
        return _mm256_castsi256_ps(_mm256_cvtepu32_epi64(bits) & _mm256_set1_epi32(0xffffe000));
    case ElementFormat::BF16:
        return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits), 16));
    default:
        return _mm256_cvtph_ps(bits);
    }
}

} // namespace sim
