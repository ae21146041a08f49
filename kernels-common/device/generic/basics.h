// The part of a platform.h that needs no instruction of its own, for platforms that have none. It
// follows the platform's thread_index() and shuffle(). kernels-cuda's platform.h gives the
// contracts.
#pragma once

template <typename T>
DEVICE T shuffle_xor(T value, int mask) {
    return shuffle(value, thread_index() ^ mask);
}
template <typename T>
DEVICE T shuffle_up(T value, int distance) {
    const int lane = thread_index() % WARP_SIZE;
    return shuffle(value, lane < distance ? lane : lane - distance);
}

template <int N>
DEVICE Vector<u32, N> load_once(const Vector<u32, N>* source) {
    return *source;
}

DEVICE u32 float_bits(float value) {
    return __builtin_bit_cast(u32, value);
}
DEVICE float bits_float(u32 bits) {
    return __builtin_bit_cast(float, bits);
}

DEVICE u32 misalignment(const u8* pointer) {
    return reinterpret_cast<uintptr_t>(pointer) % 4;
}

DEVICE u32 select_bytes(u32 low, u32 high, u32 selector);
DEVICE u32 select_signs(u32 low, u32 high, u32 selector) {
    return (select_bytes(low, high, selector) >> 7 & 0x01010101) * 0xff;
}

DEVICE u32 table_start(const void*) {
    return 0;
}
template <typename T>
DEVICE u32 table_entry(const T* table, u32 place) {
    return *reinterpret_cast<const T*>(reinterpret_cast<const u8*>(table) + place);
}

DEVICE u32 in_register(u32 constant) {
    return constant;
}
DEVICE u32 settled(u32 value) {
    return value;
}
