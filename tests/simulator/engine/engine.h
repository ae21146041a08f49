// The lane engine: runs a kernel on the CPU, one block at a time, with a fiber for each thread.
// It knows no vendor. A vendor's platform.h is written on top of it.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace sim {

constexpr uint32_t MAX_THREADS = 1024;
constexpr uint32_t MAX_WARP_SIZE = 64;
// Fills memory that nothing has written: a NaN in every float format, and a huge index.
constexpr uint8_t POISON = 0xff;

// Kernel, Region and Launch are mirrored in src/engine.rs.
struct Kernel {
    void (*run)(const void* arguments);
    uint32_t argument_bytes;
    uint32_t max_threads;
};

// The whole pages of an allocation.
struct Region {
    uint8_t* start;
    size_t bytes;
};

struct Launch {
    const Kernel* kernel;
    const void* arguments;
    uint8_t* shared;
    uint64_t seed;
    uint32_t blocks;
    uint32_t threads;
    uint32_t shared_bytes;
    uint32_t warp_size;
    // Mapped bytes before and after the shared memory, which no thread may write.
    uint32_t slack_before;
    uint32_t slack_after;
    // Under PDL, the card's memory that the arguments name. Otherwise none.
    const Region* regions;
    uint32_t region_count;
    // Whether the last launch with regions came right before this one, and may still be running.
    bool follows_kernel;
};

// What is running. One launch runs at a time in a process.
extern Launch launch;
extern uint32_t current_block;
extern uint32_t current_thread;

// Ends the launch with an error that names the current thread.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char* format, ...);

// Fails unless the bytes are in the block's shared memory and start on a multiple of `alignment`.
void check_shared(const char* what, const void* start, size_t bytes, size_t alignment);

// Something that the lanes of a warp do together. It is evaluated once, when the last arrives.
struct Collective {
    const char* name;
    void (*evaluate)(void* const* operands, uint32_t lanes);
};
void join_warp(const Collective& collective, void* operand);

// Waits for every thread of the block that has not returned.
void join_block();

// Suspends this thread until another calls wake(key). `name` describes the wait in a deadlock.
void sleep_on(const void* key, const char* name);
void wake(const void* key);

// Every thread must call this before it returns.
void note_inputs_awaited();
bool has_awaited_inputs();

// pdl_launch_dependents() and fence_card(). overlap.h says what they do here.
void note_trigger();
void note_fence();
// Whether earlier kernels still run, as far as this block can tell.
bool is_early();

// Lets an instruction with state of its own clear it before each block and check it after.
struct BlockObserver {
    BlockObserver(void (*before)(), void (*after)());

    void (*before)();
    void (*after)();
    BlockObserver* next;
};

} // namespace sim
