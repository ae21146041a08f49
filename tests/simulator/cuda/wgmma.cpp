// wgmma. B is read, and D written, only at the wait, so that both reading D and releasing B too
// early show. Each warp computes its own 16 rows: the instruction is no barrier between the four.
#include "groups.h"
#include "operands.h"
#include "sm90.h"

namespace {

constexpr u32 GROUP_THREADS = 4 * WARP_SIZE;
constexpr u32 LINE_BYTES = 128;

// One lane's part of an instruction.
struct Product {
    float* d;
    u32 a[4];
    u64 b;
    u32 n;
    ElementFormat format;
};

struct Lane {
    sim::Groups<Product> products;
    u32 issue_count;
    bool fenced;
};

Lane lanes[sim::MAX_THREADS];
bool any_used;

void forget_products() {
    if (any_used) {
        for (Lane& lane : lanes) {
            lane.products.clear();
            lane.issue_count = 0;
            lane.fenced = false;
        }
    }
    any_used = false;
}

void check_warpgroups() {
    for (u32 thread = 0; any_used && thread < thread_count(); ++thread) {
        if (lanes[thread].issue_count != lanes[thread - thread % GROUP_THREADS].issue_count) {
            sim::fail("the threads of warpgroup %u issued different numbers of wgmmas",
                      thread / GROUP_THREADS);
        }
        if (!lanes[thread].products.issued.empty()) {
            sim::fail("thread %u returned with a wgmma that it never waited for", thread);
        }
    }
}

sim::BlockObserver observer(forget_products, check_warpgroups);

Lane& own_lane() {
    any_used = true;
    return lanes[thread_index()];
}

// The 16 values of k in line `n`. The swizzle is a function of the address, as on the hardware.
void load_line(float* values, u32 start, u32 n, ElementFormat format) {
    for (u32 piece = 0; piece < 2; ++piece) {
        const u32 address = start + n * LINE_BYTES + 16 * piece;
        const u8* stored = shared_memory() + (address ^ (address >> 3 & 0x70));
        _mm256_storeu_ps(values + 8 * piece, sim::dequantize(stored, format));
    }
}

// The same from a transposed tile, where they are a column of 16 lines.
void load_column(float* values, u32 start, u32 panel_bytes, u32 n, ElementFormat format) {
    alignas(16) u16 bits[16];
    for (u32 k = 0; k < 16; ++k) {
        const u32 address = start + n / 64 * panel_bytes + k * LINE_BYTES + n % 64 * 2;
        bits[k] =
            *reinterpret_cast<const u16*>(shared_memory() + (address ^ (address >> 3 & 0x70)));
    }
    for (u32 piece = 0; piece < 2; ++piece) {
        _mm256_storeu_ps(values + 8 * piece, sim::dequantize(bits + 8 * piece, format));
    }
}

// Zero unless the descriptor is of a transposed tile.
u32 panel_bytes(u64 descriptor) {
    return (descriptor >> 16 & 0x3fff) * 16;
}

void multiply(const Product* const (&parts)[WARP_SIZE]) {
    const Product& first = *parts[0];
    // By k, then by row.
    alignas(32) float a[16][16];
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        const Product& part = *parts[lane];
        if (part.b != first.b || part.n != first.n || part.format != first.format) {
            sim::fail("the lanes of a warp issued different wgmmas");
        }
        const __m256 held = sim::dequantize(part.a, first.format);
        for (int i = 0; i < 8; ++i) {
            a[2 * (lane % 4) + i % 2 + 8 * (i / 4)][lane / 4 + 8 * (i / 2 % 2)] = held[i];
        }
    }

    const u32 start = (first.b & 0x3fff) * 16;
    for (u32 n = 0; n < first.n; n += 2) {
        float b[2][16];
        for (u32 i = 0; i < 2; ++i) {
            if (panel_bytes(first.b) == 0) {
                load_line(b[i], start, n + i, first.format);
            } else {
                load_column(b[i], start, panel_bytes(first.b), n + i, first.format);
            }
        }
        // In the order of a lane's four registers, with an element for each g.
        __m256 sums[4] = {};
#pragma GCC unroll 16
        for (int k = 0; k < 16; ++k) {
#pragma GCC unroll 4
            for (int i = 0; i < 4; ++i) {
                sums[i] += _mm256_load_ps(a[k] + 8 * (i / 2)) * b[i % 2][k];
            }
        }
#pragma GCC unroll 8
        for (int g = 0; g < 8; ++g) {
            float* d = parts[4 * g + n / 2 % 4]->d + 4 * (n / 8);
            const __m128 held = {sums[0][g], sums[1][g], sums[2][g], sums[3][g]};
            _mm_storeu_ps(d, _mm_loadu_ps(d) + held);
        }
    }
}

void finish_products(void* const* operands, u32) {
    const int pending = *static_cast<int*>(operands[0]);
    Lane* const warp = lanes + thread_index() / WARP_SIZE * WARP_SIZE;
    const size_t due = warp[0].products.due(pending);
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        if (warp[lane].products.due(pending) != due) {
            sim::fail("the lanes of a warp wait for different numbers of wgmmas");
        }
    }
    for (size_t i = 0; i < due; ++i) {
        const Product* parts[WARP_SIZE];
        for (int lane = 0; lane < WARP_SIZE; ++lane) {
            parts[lane] = &warp[lane].products.issued[i];
        }
        multiply(parts);
    }
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        warp[lane].products.retire(pending);
    }
}

} // namespace

u64 wgmma_descriptor(const u8* tile, u32 step) {
    sim::check_shared("wgmma tile", tile, 8 * LINE_BYTES, 1024);
    if (step > 3) {
        sim::fail("wgmma_descriptor with step %u", step);
    }
    return shared_address(tile) / 16 + 2 * step;
}

u64 transposed_descriptor(const u8* lines, u32 panel_bytes) {
    return wgmma_descriptor(lines, 0) | panel_bytes / 16 << 16;
}

void wgmma_fence() {
    own_lane().fenced = true;
}

void wgmma_issue(float* d, const u32* a, u64 b, u32 n, ElementFormat format) {
    Lane& lane = own_lane();
    if (!lane.fenced) {
        sim::fail("wgmma before any wgmma_fence");
    }
    if ((thread_index() | (GROUP_THREADS - 1)) >= thread_count()) {
        sim::fail("wgmma in a warpgroup with fewer than four warps");
    }
    const u8* tile = shared_memory() + (b & 0x3fff) * 16 / LINE_BYTES * LINE_BYTES;
    const u32 transposed_bytes = (n - 1) / 64 * panel_bytes(b) + 16 * LINE_BYTES;
    sim::check_shared("wgmma tile", tile, panel_bytes(b) ? transposed_bytes : n * LINE_BYTES, 1024);
    lane.products.issued.push_back({d, {a[0], a[1], a[2], a[3]}, b, n, format});
    ++lane.issue_count;
}

void wgmma_commit() {
    own_lane().products.commit();
}

void wgmma_wait(int pending) {
    static constexpr sim::Collective wait = {"wgmma_wait", finish_products};
    sim::join_warp(wait, &pending);
}
