// The part of every vendor's platform.h that the CPU makes trivial. It follows DEVICE and base.h.
#pragma once

#include "engine.h"

#define SIM_KERNEL(symbol, max_threads, ...)                                                       \
    extern "C" const sim::Kernel symbol = {                                                        \
        [](const void* arguments) {                                                                \
            __VA_ARGS__(                                                                           \
                *static_cast<const ArgumentsOf<decltype(&__VA_ARGS__)>::Type*>(arguments));        \
        },                                                                                         \
        sizeof(ArgumentsOf<decltype(&__VA_ARGS__)>::Type), max_threads};

DEVICE u32 thread_count() {
    return sim::launch.threads;
}
DEVICE u32 block_index() {
    return sim::current_block;
}
DEVICE u8* shared_memory() {
    return sim::launch.shared;
}
template <typename T>
DEVICE T* global(u64 address) {
    return reinterpret_cast<T*>(address);
}
DEVICE void pdl_wait() {
    sim::note_inputs_awaited();
}
DEVICE void pdl_launch_dependents() {
    sim::note_trigger();
}
DEVICE void compute_now(float&) {}
DEVICE u32 opaque(u32 value) {
    return value;
}
