// cp.async. The destination is poisoned from the issue until the wait, so that both reading it too
// early and refilling it too early show.
#include "groups.h"
#include "platform.h"
#include <string.h>

namespace {

struct Copy {
    u8* destination;
    u8 bytes[16];
};

sim::Groups<Copy> copies[sim::MAX_THREADS];
bool any_issued;

void forget_copies() {
    if (any_issued) {
        for (auto& groups : copies) {
            groups.clear();
        }
    }
    any_issued = false;
}

sim::BlockObserver observer(forget_copies, [] {});

sim::Groups<Copy>& own_copies() {
    any_issued = true;
    return copies[thread_index()];
}

} // namespace

void copy_async(u8* destination, u64 source, u32 bytes) {
    sim::check_shared("copy_async", destination, 16, 16);
    if (source % 16 != 0 || bytes > 16) {
        sim::fail("misaligned copy_async of %u bytes from %#lx", bytes, source);
    }
    Copy copy = {destination, {}};
    memcpy(copy.bytes, global<const u8>(source), bytes);
    memset(destination, sim::POISON, 16);
    own_copies().issued.push_back(copy);
}

void commit_copies() {
    own_copies().commit();
}

void await_copies(int pending) {
    sim::Groups<Copy>& groups = own_copies();
    for (size_t i = 0, due = groups.due(pending); i < due; ++i) {
        memcpy(groups.issued[i].destination, groups.issued[i].bytes, 16);
    }
    groups.retire(pending);
}
