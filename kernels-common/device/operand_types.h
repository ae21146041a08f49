// The number formats in which tensor cores multiply.
#pragma once

#include "formats/floats.h"

// What a matmul's operands become, by the format of its weights. F32 stands for TF32, which has
// the range of F32 and the digits of FP16.
template <typename Format>
constexpr ElementFormat OPERANDS = ElementFormat::F16;
template <>
inline constexpr ElementFormat OPERANDS<BF16> = ElementFormat::BF16;
template <>
inline constexpr ElementFormat OPERANDS<F32> = ElementFormat::F32;

template <bool Bf16>
constexpr ElementFormat SIXTEEN_BITS = Bf16 ? ElementFormat::BF16 : ElementFormat::F16;

// Tensor cores drop an F32's last 13 bits, so adding half of the last place that they keep rounds.
DEVICE u32 round_to_tf32(float value) {
    return float_bits(fmaf(bits_float(float_bits(value) & 0xff800000), 0x1p-11f, value));
}
