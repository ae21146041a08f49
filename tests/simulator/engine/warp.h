// Warp functions that every vendor has.
#pragma once

#include "engine.h"

namespace sim {

inline void warp_barrier() {
    static constexpr Collective barrier = {"warp_barrier", [](void* const*, uint32_t) {}};
    join_warp(barrier, nullptr);
}

// The value that lane `source` passes.
template <typename T>
T read_lane(T value, uint32_t source) {
    struct Operand {
        T value;
        uint32_t source;
        T result;
    };
    static constexpr Collective shuffle = {
        "a shuffle", [](void* const* operands, uint32_t lanes) {
            for (uint32_t lane = 0; lane < lanes; ++lane) {
                Operand& own = *static_cast<Operand*>(operands[lane]);
                if (own.source >= lanes) {
                    fail("a shuffle reads lane %u of %u", own.source, lanes);
                }
                own.result = static_cast<Operand*>(operands[own.source])->value;
            }
        }};
    Operand operand = {value, source, value};
    join_warp(shuffle, &operand);
    return operand.result;
}

// The lanes' values folded with `Combine`, in every lane.
template <typename T, T (*Combine)(T, T)>
T reduce(T value) {
    static constexpr Collective reduction = {
        "a ballot or reduction", [](void* const* operands, uint32_t lanes) {
            T result = *static_cast<T*>(operands[0]);
            for (uint32_t lane = 1; lane < lanes; ++lane) {
                result = Combine(result, *static_cast<T*>(operands[lane]));
            }
            for (uint32_t lane = 0; lane < lanes; ++lane) {
                *static_cast<T*>(operands[lane]) = result;
            }
        }};
    join_warp(reduction, &value);
    return value;
}

template <typename T>
T sum(T a, T b) {
    return a + b;
}
template <typename T>
T maximum(T a, T b) {
    return a < b ? b : a;
}

} // namespace sim
