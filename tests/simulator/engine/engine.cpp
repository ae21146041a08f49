// The scheduler. Threads that can run are kept on a stack, so a lane runs until it must wait, and a
// warp until it needs another. That is as far apart as the hardware may let them drift, which is
// what makes a missing barrier show.
#include "engine.h"

#include "fiber.h"
#include "overlap.h"
#include "traps.h"
#include <algorithm>
#include <numeric>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <vector>

namespace sim {

Launch launch;
uint32_t current_block;
uint32_t current_thread;

namespace {

struct Thread {
    // Null until the thread first waits.
    void* context;
    // What it last waited for, or null once it has returned.
    const char* wait_name;
    const void* sleep_key;
    bool awaited_inputs;
};

struct Warp {
    const Collective* collective;
    uint32_t arrived;
    void* operands[MAX_WARP_SIZE];
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS];
uint32_t ready[MAX_THREADS];
uint32_t ready_count;
uint32_t live_count;
uint32_t barrier_count;
uint32_t sleeper_count;
bool lanes_reversed;
uint64_t random_state;

// The first `stacks_used` have been handed out in this block; `idle_stacks` have come back.
std::vector<char*> stacks;
std::vector<char*> idle_stacks;
size_t stacks_used;

void* host_context;
void* discarded_context;
char failure[512];
BlockObserver* observers;
// What pdl_wait() sleeps on.
const char earlier_kernels = 0;

// SplitMix64.
uint32_t random_below(uint32_t bound) {
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits >> 32) * bound >> 32;
}

void shuffle(uint32_t* values, uint32_t count) {
    std::iota(values, values + count, 0);
    for (uint32_t i = count; i > 1; --i) {
        std::swap(values[i - 1], values[random_below(i)]);
    }
}

uint32_t lanes_of(uint32_t warp) {
    return std::min(launch.warp_size, launch.threads - warp * launch.warp_size);
}

// Readies the lanes of `warp` that have not returned.
void ready_warp(uint32_t warp) {
    const uint32_t lanes = lanes_of(warp);
    for (uint32_t i = 0; i < lanes; ++i) {
        const uint32_t thread = warp * launch.warp_size + (lanes_reversed ? i : lanes - 1 - i);
        if (threads[thread].wait_name) {
            ready[ready_count++] = thread;
        }
    }
}

void ready_block() {
    const uint32_t count = (launch.threads + launch.warp_size - 1) / launch.warp_size;
    uint32_t order[MAX_THREADS];
    shuffle(order, count);
    lanes_reversed = random_below(2);
    barrier_count = 0;
    std::for_each(order, order + count, ready_warp);
}

char* take_stack() {
    if (!idle_stacks.empty()) {
        char* top = idle_stacks.back();
        idle_stacks.pop_back();
        return top;
    }
    if (stacks_used == stacks.size()) {
        char* top = allocate_stack();
        if (!top) {
            fail("the host has no memory for a stack");
        }
        stacks.push_back(top);
    }
    return stacks[stacks_used++];
}

// Names each run of threads that wait for the same thing.
[[noreturn]] void fail_deadlocked() {
    char text[400] = "";
    size_t length = 0;
    for (uint32_t first = 0, end; first < launch.threads && length < sizeof text; first = end) {
        const char* name = threads[first].wait_name;
        for (end = first; end < launch.threads && threads[end].wait_name == name; ++end) {
        }
        length += snprintf(text + length, sizeof text - length, "; threads %u-%u %s%s", first,
                           end - 1, name ? "wait at " : "have returned", name ? name : "");
    }
    fail("deadlock%s", text);
}

void run_threads();
char* starting_stack;

// Saves the current context in `*from` and runs the next thread.
void run_next(void** from) {
    if (ready_count == 0 && is_early()) {
        end_earlier_kernels();
        wake(&earlier_kernels);
        if (random_below(2)) {
            std::reverse(ready, ready + ready_count);
        }
    }
    if (ready_count == 0) {
        fail_deadlocked();
    }
    current_thread = ready[--ready_count];
    Thread& next = threads[current_thread];
    if (&next.context == from) {
        return;
    }
    if (!next.context) {
        starting_stack = take_stack();
        next.context = new_context(starting_stack, run_threads);
    }
    sim_switch(from, next.context);
}

// Runs threads on one stack for as long as each returns without waiting, so that a kernel with no
// barrier needs no switches.
void run_threads() {
    char* const stack = starting_stack;
    for (;;) {
        launch.kernel->run(launch.arguments);
        Thread& thread = threads[current_thread];
        if (!thread.awaited_inputs) {
            fail("returned without calling pdl_wait()");
        }
        thread.wait_name = nullptr;
        if (--live_count == 0) {
            for (BlockObserver* observer = observers; observer; observer = observer->next) {
                observer->after();
            }
            sim_switch(&discarded_context, host_context);
        }
        if (barrier_count == live_count) {
            ready_block();
        }
        if (ready_count == 0 || threads[ready[ready_count - 1]].context) {
            idle_stacks.push_back(stack);
            run_next(&discarded_context);
        }
        current_thread = ready[--ready_count];
    }
}

void wait_at(const char* name) {
    threads[current_thread].wait_name = name;
    run_next(&threads[current_thread].context);
}

bool is_poison(const uint8_t* bytes, size_t count) {
    return count == 0 || (bytes[0] == POISON && memcmp(bytes, bytes + 1, count - 1) == 0);
}

void run_block() {
    memset(launch.shared, POISON, launch.shared_bytes);
    std::fill_n(threads, launch.threads, Thread{nullptr, "the start", nullptr, false});
    for (uint32_t warp = 0; warp * launch.warp_size < launch.threads; ++warp) {
        warps[warp].arrived = 0;
    }
    idle_stacks.clear();
    stacks_used = ready_count = sleeper_count = 0;
    live_count = launch.threads;
    for (BlockObserver* observer = observers; observer; observer = observer->next) {
        observer->before();
    }
    ready_block();
    run_next(&host_context);
}

} // namespace

void fail(const char* format, ...) {
    const int length =
        snprintf(failure, sizeof failure, "block %u, thread %u: ", current_block, current_thread);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure + length, sizeof failure - length, format, arguments);
    va_end(arguments);
    sim_switch(&discarded_context, host_context);
    __builtin_unreachable();
}

void check_shared(const char* what, const void* start, size_t bytes, size_t alignment) {
    const size_t offset = static_cast<const uint8_t*>(start) - launch.shared;
    if (offset > launch.shared_bytes || bytes > launch.shared_bytes - offset) {
        fail("out-of-bounds %s: %zu bytes at offset %zd of %u bytes of shared memory", what, bytes,
             offset, launch.shared_bytes);
    }
    if (offset % alignment != 0) {
        fail("misaligned %s at offset %zu of shared memory", what, offset);
    }
}

void join_warp(const Collective& collective, void* operand) {
    const uint32_t index = current_thread >> __builtin_ctz(launch.warp_size);
    Warp& warp = warps[index];
    if (warp.arrived != 0 && warp.collective != &collective) {
        fail("reached %s while other lanes wait at %s", collective.name, warp.collective->name);
    }
    warp.collective = &collective;
    warp.operands[current_thread & (launch.warp_size - 1)] = operand;
    if (++warp.arrived == lanes_of(index)) {
        collective.evaluate(warp.operands, warp.arrived);
        warp.arrived = 0;
        ready_warp(index);
    }
    wait_at(collective.name);
}

void join_block() {
    if (++barrier_count == live_count) {
        ready_block();
    }
    wait_at("block_barrier");
}

void sleep_on(const void* key, const char* name) {
    threads[current_thread].sleep_key = key;
    ++sleeper_count;
    wait_at(name);
}

void wake(const void* key) {
    for (uint32_t thread = 0; sleeper_count != 0 && thread < launch.threads; ++thread) {
        if (threads[thread].sleep_key == key) {
            threads[thread].sleep_key = nullptr;
            --sleeper_count;
            ready[ready_count++] = thread;
        }
    }
}

void note_inputs_awaited() {
    if (is_early()) {
        sleep_on(&earlier_kernels, "pdl_wait");
    }
    threads[current_thread].awaited_inputs = true;
}

bool has_awaited_inputs() {
    return threads[current_thread].awaited_inputs;
}

BlockObserver::BlockObserver(void (*before)(), void (*after)())
    : before(before), after(after), next(observers) {
    observers = this;
}

// Runs a launch whose slack is poisoned. Returns null, or a message that lasts until the next call.
extern "C" const char* sim_run(const Launch* request) {
    launch = *request;
    random_state = launch.seed;
    failure[0] = 0;
    // Made now, so that fail() is never called before there is a host context to return to.
    if (stacks.empty()) {
        char* top = allocate_stack();
        if (!top) {
            return "the host has no memory for a stack";
        }
        stacks.push_back(top);
    }

    std::vector<uint32_t> order(launch.blocks);
    shuffle(order.data(), launch.blocks);
    const Traps traps;
    const Overlap overlap;
    for (uint32_t block : order) {
        current_block = block;
        run_block();
        if (failure[0]) {
            return failure;
        }
    }
    const bool intact = is_poison(launch.shared - launch.slack_before, launch.slack_before) &&
                        is_poison(launch.shared + launch.shared_bytes, launch.slack_after);
    return intact ? nullptr : "out-of-bounds write next to shared memory";
}

} // namespace sim
