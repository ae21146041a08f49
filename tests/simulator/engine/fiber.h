// Stacks, and switching between them on x86-64. swapcontext makes a system call for each switch,
// and a warp shuffle is 32 switches.
#pragma once

#include <stddef.h>

namespace sim {

// Saves the caller's context in `*from` and resumes `to`.
extern "C" void sim_switch(void** from, void* to);

// The top of a new stack with a guard below it, or null. It is never freed.
char* allocate_stack();

// A context that calls `entry`, which must not return, on the stack that ends at `top`.
void* new_context(char* top, void (*entry)());

} // namespace sim
