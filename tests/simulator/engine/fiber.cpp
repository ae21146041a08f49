#include "fiber.h"

#include <sys/mman.h>

// A context is a stack pointer, above which are the six callee-saved registers and a return
// address.
asm(R"(
    .pushsection .text
    .globl sim_switch
    .hidden sim_switch
    .type sim_switch, @function
sim_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .size sim_switch, . - sim_switch
    .popsection
)");

namespace sim {

char* allocate_stack() {
    constexpr size_t guard_bytes = 4096;
    constexpr size_t stack_bytes = 128 * 1024;
    void* mapping = mmap(nullptr, guard_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (mapping == MAP_FAILED || mprotect(mapping, guard_bytes, PROT_NONE) != 0) {
        return nullptr;
    }
    // Tops at one offset in their pages would all compete for the same cache sets.
    static size_t stagger = 0;
    stagger = (stagger + 5 * 64) % 4096;
    return static_cast<char*>(mapping) + guard_bytes + stack_bytes - stagger;
}

void* new_context(char* top, void (*entry)()) {
    void** words = reinterpret_cast<void**>(top);
    // A null return address ends backtraces and leaves the stack aligned as a call would.
    words[-1] = nullptr;
    words[-2] = reinterpret_cast<void*>(entry);
    return words - 8;
}

} // namespace sim
