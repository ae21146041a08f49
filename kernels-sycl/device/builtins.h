// The DPC++ builtins that <sycl/sycl.hpp> wraps, beyond those that the compiler declares itself.
//
// That header takes twenty times as long to compile as a kernel does, and each kernel is a
// translation unit of its own. These spellings are those of DPC++ 2025.3.
#pragma once

#include "base.h"

#define BUILTIN __attribute__((sycl_device))
#define GLOBAL_SPACE __attribute__((opencl_global))
#define LOCAL_SPACE __attribute__((opencl_local))

// A kernel of sycl_ext_oneapi_free_function_kernels, over a one-dimensional range and with the
// local memory of sycl_ext_oneapi_work_group_scratch_memory.
#define FREE_FUNCTION_KERNEL(sub_group)                                                            \
    [[__sycl_detail__::add_ir_attributes_function("sycl-nd-range-kernel", "sycl-sub-group-size",   \
                                                  "sycl-work-group-static", 1, sub_group,          \
                                                  1)]] BUILTIN

// A vector of SPIR-V's.
template <typename T, int N>
using Packed = T __attribute__((ext_vector_type(N)));

// Operands, as the SPIR-V specification numbers them.
namespace spirv {
constexpr int DEVICE_SCOPE = 1;
constexpr int WORK_GROUP = 2;
constexpr int SUB_GROUP_SCOPE = 3;
constexpr int RELAXED = 0;
constexpr int ACQUIRE_RELEASE = 0x8;
constexpr int LOCAL_MEMORY = 0x100;
constexpr int GLOBAL_MEMORY = 0x200;
constexpr int REDUCE = 0;
} // namespace spirv

extern "C" BUILTIN LOCAL_SPACE u8* __sycl_dynamicLocalMemoryPlaceholder();

BUILTIN __attribute__((const)) bool __spirv_SpecConstant(int id, bool otherwise);

BUILTIN __attribute__((const)) u32 __spirv_BuiltInSubgroupId();
BUILTIN __attribute__((const)) u32 __spirv_BuiltInSubgroupLocalInvocationId();
BUILTIN __attribute__((const)) u64 __spirv_BuiltInWorkgroupSize(int dimension);
BUILTIN __attribute__((const)) u64 __spirv_BuiltInWorkgroupId(int dimension);
BUILTIN __attribute__((const)) u64 __spirv_BuiltInNumWorkgroups(int dimension);

template <typename T>
BUILTIN __attribute__((convergent)) T __spirv_SubgroupShuffleINTEL(T value, u32 lane);
BUILTIN __attribute__((convergent)) Packed<u32, 4> __spirv_GroupNonUniformBallot(u32 scope,
                                                                                 bool condition);
