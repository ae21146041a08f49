// Hopper's transaction barriers, bulk copies and warpgroup matrix instructions.
#pragma once

#include "operand_types.h"

DEVICE u32 shared_address(const void* pointer) {
    return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// ---- Barriers in shared memory. A phase ends when all arrivals and expected bytes are in. ----

DEVICE void barrier_init(u64* barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
                 "r"(arrivals)
                 : "memory");
}

// Shows initialised barriers to TMA. A block barrier must follow.
DEVICE void barrier_publish() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE void barrier_arrive(u64* barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
                 : "memory");
}

// Waits for the end of the phase with this parity. The first phase has parity 0.
DEVICE void barrier_wait(u64* barrier, u32 parity) {
    asm volatile("{\n"
                 ".reg .pred done;\n"
                 "retry:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra retry;\n"
                 "}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}

// Arrives at `barrier` and starts a copy whose bytes it then expects. Both ends and the size are
// multiples of 16.
DEVICE void bulk_copy(u8* destination, u64 source, u32 bytes, u64* barrier) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
                 "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(shared_address(destination)),
                 "l"(source), "r"(bytes), "r"(shared_address(barrier))
                 : "memory");
}

// Arrives at `barrier`, which then expects `bytes` from copies.
DEVICE void barrier_expect(u64* barrier, u32 bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
        "r"(bytes)
        : "memory");
}

// The driver's description of a three-dimensional tensor and of the tile that one copy takes.
struct alignas(64) TensorMap {
    u64 opaque[16];
};

// Starts copying the tile at (x, y, z) to a multiple of 128 bytes. `map` is a kernel's argument.
DEVICE void tile_copy(u8* destination, const TensorMap& map, u32 x, u32 y, u32 z, u64* barrier) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(destination)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier))
                 : "memory");
}

// True in one lane of the warp. Unlike a test of the lane's index, it shows the compiler that.
DEVICE bool is_elected() {
    u32 result;
    asm volatile("{\n"
                 ".reg .pred elected;\n"
                 "elect.sync _|elected, 0xffffffff;\n"
                 "selp.u32 %0, 1, 0, elected;\n"
                 "}"
                 : "=r"(result));
    return result != 0;
}

// Each thread of the warpgroup has `Count` registers from here on. To gain some, it waits until
// another warpgroup has given them up.
template <int Count>
DEVICE void lower_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
DEVICE void raise_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// ---- wgmma: D[64 x N] += A[64 x 16] * B[16 x N], by four warps, in the background ----
//
// Warp w of the four holds rows 16w to 16w + 15. With g = lane / 4 and t = lane % 4:
//
//     a[0]  row g      k = 2t, 2t + 1        d[4j], d[4j + 1]      row g      n = 8j + 2t, + 1
//     a[1]  row g + 8  k = 2t, 2t + 1        d[4j + 2], d[4j + 3]  row g + 8  n = 8j + 2t, + 1
//     a[2]  row g      k = 2t + 8, 2t + 9
//     a[3]  row g + 8  k = 2t + 8, 2t + 9
//
// B is a tile in shared memory, aligned to 1024 bytes, with one line of 128 bytes (64 values of k)
// for each n. The 16-byte piece p of line n is stored at position p ^ (n % 8).

// Names the `step`th 16 values of k, from 0 to 3, of a B tile.
DEVICE u64 wgmma_descriptor(const u8* tile, u32 step) {
    constexpr u64 swizzle_128 = 1ull << 62;
    constexpr u64 eight_lines = u64{1024 / 16} << 32;
    return swizzle_128 | eight_lines | ((shared_address(tile) & 0x3ffff) / 16 + 2 * step);
}

// Must come between writing A or D and the wgmma that reads them.
DEVICE void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a group of wgmmas.
DEVICE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the latest `Pending` groups.
template <int Pending>
DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Stops the compiler from moving the computation or use of these registers across this point.
template <int Count>
DEVICE void pin_registers(float (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
        asm volatile("" : "+f"(values[i])::"memory");
    }
}
template <int Count>
DEVICE void pin_registers(u32 (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
        asm volatile("" : "+r"(values[i])::"memory");
    }
}

// An asm statement names each of D's registers, so every width needs its own.
// clang-format off
#define D4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define D8(i) D4(i), D4(i + 4)
#define D16(i) D8(i), D8(i + 8)
#define D24(i) D16(i), D8(i + 16)
#define D32(i) D16(i), D16(i + 16)
#define D48(i) D32(i), D16(i + 32)
#define D64(i) D32(i), D32(i + 32)
#define D96(i) D64(i), D32(i + 64)
#define D128(i) D64(i), D64(i + 64)
#define TEN(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4"                   \
                  ",%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define NAMES4 "%0,%1,%2,%3"
#define NAMES8 NAMES4 ",%4,%5,%6,%7"
#define NAMES16 NAMES8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES24 NAMES16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES32 NAMES16 ",%16,%17,%18,%19" TEN(2) ",%30,%31"
#define NAMES48 NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES64 NAMES32 ",%32,%33,%34,%35,%36,%37,%38,%39" TEN(4) TEN(5) ",%60,%61,%62,%63"
#define NAMES96 NAMES64 ",%64,%65,%66,%67,%68,%69" TEN(7) TEN(8) ",%90,%91,%92,%93,%94,%95"
#define NAMES128 NAMES96 ",%96,%97,%98,%99" TEN(10) TEN(11)                                        \
                 ",%120,%121,%122,%123,%124,%125,%126,%127"
#define WGMMA_OF(k, type, n, count, inputs, transpose)                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k" #k ".f32." type "." type               \
                 " {" NAMES##count "}, " inputs ", 1, 1, 1" transpose ";"                          \
                 : D##count(0)                                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define WGMMA(n, count, inputs)                                                                    \
    if constexpr (N == n && Operands == ElementFormat::F32) {                                     \
        WGMMA_OF(8, "tf32", n, count, inputs, "");                                                 \
    } else if constexpr (N == n && Operands == ElementFormat::BF16) {                               \
        WGMMA_OF(16, "bf16", n, count, inputs, ", 0");                                             \
    } else if constexpr (N == n) {                                                                 \
        WGMMA_OF(16, "f16", n, count, inputs, ", 0");                                              \
    }

// A and B have one format. In TF32 a word is one value, so k is half as long.
template <int N, ElementFormat Operands>
DEVICE void wgmma(float (&d)[N / 2], const u32* a, u64 b) {
    static_assert(N == 48 || N == 96 || N == 192 || (N >= 8 && N <= 256 && (N & (N - 1)) == 0));
    WGMMA(8, 4, "{%4,%5,%6,%7}, %8")
    WGMMA(16, 8, "{%8,%9,%10,%11}, %12")
    WGMMA(32, 16, "{%16,%17,%18,%19}, %20")
    WGMMA(48, 24, "{%24,%25,%26,%27}, %28")
    WGMMA(64, 32, "{%32,%33,%34,%35}, %36")
    WGMMA(96, 48, "{%48,%49,%50,%51}, %52")
    WGMMA(128, 64, "{%64,%65,%66,%67}, %68")
    WGMMA(192, 96, "{%96,%97,%98,%99}, %100")
    WGMMA(256, 128, "{%128,%129,%130,%131}, %132")
}
// clang-format on
