#include "traps.h"

#include "engine.h"
#include "overlap.h"
#include <pthread.h>
#include <signal.h>

namespace sim {
namespace {

constexpr int SIGNALS[] = {SIGSEGV, SIGILL, SIGFPE};
struct sigaction previous[NSIG];
pthread_t owner;

void on_signal(int number, siginfo_t* info, void*) {
    if (!pthread_equal(pthread_self(), owner)) {
        // The instruction runs again and reaches the program's own handler.
        sigaction(number, &previous[number], nullptr);
        return;
    }
    if (number == SIGILL) {
        fail("misaligned access"); // The trap that -fsanitize=alignment plants.
    }
    if (number == SIGFPE) {
        fail("integer division by zero");
    }
    if (note_write(info->si_addr)) {
        return;
    }
    fail("out-of-bounds access at %p (shared memory is %u bytes at %p)", info->si_addr,
         launch.shared_bytes, launch.shared);
}

} // namespace

Traps::Traps() {
    owner = pthread_self();
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    // A handler that fails never returns, so nothing would unblock the signal.
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    for (int number : SIGNALS) {
        sigaction(number, &action, &previous[number]);
    }
}

Traps::~Traps() {
    for (int number : SIGNALS) {
        sigaction(number, &previous[number], nullptr);
    }
}

} // namespace sim
