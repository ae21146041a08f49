#include "overlap.h"

#include "engine.h"
#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <string.h>
#include <sys/mman.h>
#include <vector>

namespace sim {
namespace {

// Regions become writable in pieces of this size, which keeps faults and mappings few.
constexpr size_t PIECE_BYTES = 64 << 10;
// Of a longer chain of kernels that all overlap, the first are taken to have ended.
constexpr size_t MOST_RUNNING = 4;

// A run of words that a kernel has changed.
struct Change {
    uint16_t* start;
    std::vector<uint16_t> words;
};

// The changes of each kernel that may still be running, the oldest first.
std::deque<std::vector<Change>> running;

struct Watch {
    // What each piece that this launch has written held before.
    std::map<uint16_t*, std::vector<uint16_t>> originals;
    bool is_early;
    bool has_fenced_early;
    bool has_fenced_late;
    bool has_triggered;
    // The blocks that have triggered before their wait, and the last of them.
    uint32_t early_triggers;
    uint32_t triggered_block;
} watch;

std::span<const Region> regions() {
    return {launch.regions, launch.region_count};
}

void protect(int access) {
    for (const Region& region : regions()) {
        mprotect(region.start, region.bytes, access);
    }
}

void show_changes() {
    protect(PROT_READ | PROT_WRITE);
    for (const auto& changes : running) {
        for (const Change& change : changes) {
            std::ranges::copy(change.words, change.start);
        }
    }
}

void hide_changes() {
    for (const auto& changes : running) {
        for (const Change& change : changes) {
            memset(change.start, POISON, 2 * change.words.size());
        }
    }
}

std::vector<Change> own_changes() {
    std::vector<Change> changes;
    for (const auto& [now, before] : watch.originals) {
        for (size_t first = 0, end; first < before.size(); first = end + 1) {
            for (end = first; end < before.size() && now[end] != before[end]; ++end) {
            }
            if (end > first) {
                changes.push_back({now + first, {now + first, now + end}});
            }
        }
    }
    return changes;
}

} // namespace

Overlap::Overlap() {
    watch = {.is_early = launch.region_count > 0};
    if (watch.is_early) {
        if (!launch.follows_kernel) {
            running.clear();
        }
        hide_changes();
        protect(PROT_READ);
    }
}

Overlap::~Overlap() {
    if (launch.region_count == 0) {
        return;
    }
    // A launch that has failed may not have come to its wait.
    watch.is_early ? show_changes() : protect(PROT_READ | PROT_WRITE);
    if (watch.early_triggers < launch.blocks) {
        running.clear();
    }
    if (watch.has_triggered || !watch.has_fenced_late) {
        running.push_back(own_changes());
    }
    if (running.size() > MOST_RUNNING) {
        running.pop_front();
    }
}

bool is_early() {
    return watch.is_early;
}

void end_earlier_kernels() {
    watch.is_early = false;
    show_changes();
    protect(PROT_READ);
}

void note_trigger() {
    watch.has_triggered = true;
    const bool is_counted = watch.early_triggers > 0 && watch.triggered_block == current_block;
    if (!has_awaited_inputs() && !is_counted) {
        ++watch.early_triggers;
        watch.triggered_block = current_block;
    }
}

void note_fence() {
    (has_awaited_inputs() ? watch.has_fenced_late : watch.has_fenced_early) = true;
}

bool note_write(void* address) {
    for (const Region& region : regions()) {
        const size_t offset = static_cast<uint8_t*>(address) - region.start;
        if (offset >= region.bytes) {
            continue;
        }
        if (watch.is_early && !watch.has_fenced_early) {
            fail("wrote to %p before pdl_wait()", address);
        }
        const size_t first = offset - offset % PIECE_BYTES;
        const size_t bytes = std::min(PIECE_BYTES, region.bytes - first);
        auto* const piece = reinterpret_cast<uint16_t*>(region.start + first);
        watch.originals.try_emplace(piece, piece, piece + bytes / 2);
        return mprotect(piece, bytes, PROT_READ | PROT_WRITE) == 0;
    }
    return false;
}

} // namespace sim
