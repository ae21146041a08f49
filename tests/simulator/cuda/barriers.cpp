// mbarrier and cp.async.bulk. A copy's destination is poisoned from the issue until a thread has
// waited for the end of its phase.
#include "sm90.h"
#include <string.h>
#include <vector>

namespace {

// What the eight bytes of a barrier hold.
struct Barrier {
    u16 tag;
    u16 arrivals;
    u16 missing;
    u16 phase;
};
constexpr u16 INITIALISED = 0xba22;

struct BulkCopy {
    u8* destination;
    u64 source;
    u32 bytes;
    // What follows them at the destination.
    u32 zeros;
    const u64* barrier;
    u16 phase;
    // The source as it was, if the copy was issued before pdl_wait().
    std::vector<u8> early;
    // Whether the barrier has been told of its bytes.
    bool is_expected = false;
};

std::vector<BulkCopy> in_flight;

void issue(BulkCopy copy) {
    if (sim::is_early()) {
        copy.early.assign(global<const u8>(copy.source),
                          global<const u8>(copy.source) + copy.bytes);
    }
    in_flight.push_back(std::move(copy));
}

void check_landed() {
    if (!in_flight.empty()) {
        sim::fail("the block ended with a bulk copy that no thread waited for");
    }
}

sim::BlockObserver observer([] { in_flight.clear(); }, check_landed);

Barrier& state_of(u64* barrier) {
    sim::check_shared("barrier", barrier, 8, 8);
    Barrier& state = *reinterpret_cast<Barrier*>(barrier);
    if (state.tag != INITIALISED) {
        sim::fail("the barrier at offset %u is not initialised", shared_address(barrier));
    }
    return state;
}

} // namespace

void barrier_init(u64* barrier, u32 arrivals) {
    sim::check_shared("barrier", barrier, 8, 8);
    *reinterpret_cast<Barrier*>(barrier) = {INITIALISED, u16(arrivals), u16(arrivals), 0};
}

void barrier_arrive(u64* barrier) {
    Barrier& state = state_of(barrier);
    if (--state.missing == 0) {
        state.missing = state.arrivals;
        ++state.phase;
        sim::wake(barrier);
    }
}

void barrier_wait(u64* barrier, u32 parity) {
    if (parity > 1) {
        sim::fail("barrier_wait with parity %u", parity);
    }
    const Barrier& state = state_of(barrier);
    while (state.phase % 2 == parity) {
        sim::sleep_on(barrier, "barrier_wait");
    }
    std::erase_if(in_flight, [&](const BulkCopy& copy) {
        const bool lands = copy.barrier == barrier && copy.phase != state.phase;
        if (lands) {
            const u8* source =
                copy.early.empty() ? global<const u8>(copy.source) : copy.early.data();
            memcpy(copy.destination, source, copy.bytes);
            memset(copy.destination + copy.bytes, 0, copy.zeros);
        }
        return lands;
    });
}

void bulk_copy(u8* destination, u64 source, u32 bytes, u64* barrier) {
    sim::check_shared("bulk_copy", destination, bytes, 16);
    if (source % 16 != 0 || bytes % 16 != 0) {
        sim::fail("misaligned bulk_copy of %u bytes from %#lx", bytes, source);
    }
    memset(destination, sim::POISON, bytes);
    issue({destination, source, bytes, 0, barrier, state_of(barrier).phase});
    barrier_arrive(barrier);
}

// The copies must come first, so that their size can be checked.
void barrier_expect(u64* barrier, u32 bytes) {
    u32 coming = 0;
    for (BulkCopy& copy : in_flight) {
        if (copy.barrier == barrier && copy.phase == state_of(barrier).phase && !copy.is_expected) {
            coming += copy.bytes + copy.zeros;
            copy.is_expected = true;
        }
    }
    if (coming != bytes) {
        sim::fail("a barrier expects %u bytes, but copies bring %u", bytes, coming);
    }
    barrier_arrive(barrier);
}

void tile_copy(u8* destination, const TensorMap& map, u32 x, u32 y, u32 z, u64* barrier) {
    const u64 start = x * map.element_bytes;
    const u32 width = map.tile[0] * map.element_bytes;
    if (map.address == 0 || start % 16 != 0) {
        sim::fail("tile_copy with no map, or from the misaligned element %u", x);
    }
    sim::check_shared("tile_copy", destination, width * map.tile[1], 128);
    memset(destination, sim::POISON, width * map.tile[1]);
    for (u64 row = y; row < y + map.tile[1]; ++row, destination += width) {
        const bool exists = x < map.shape[0] && row < map.shape[1] && z < map.shape[2];
        const u32 bytes = exists ? lesser<u64>((map.shape[0] - x) * map.element_bytes, width) : 0;
        const u64 source = map.address + start + row * map.strides[0] + z * map.strides[1];
        issue({destination, source, bytes, width - bytes, barrier, state_of(barrier).phase});
    }
}
