// A platform.h's conversions, for compilers that have the type _Float16.
#pragma once

DEVICE float half_to_float(u16 bits) {
    return __builtin_bit_cast(_Float16, bits);
}
DEVICE u16 float_to_half(float value) {
    return __builtin_bit_cast(u16, static_cast<_Float16>(value));
}
DEVICE u32 pack_halves(float first, float second) {
    return float_to_half(first) | u32{float_to_half(second)} << 16;
}
