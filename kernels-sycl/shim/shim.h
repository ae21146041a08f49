// The C interface to the SYCL runtime, from which the build derives the Rust bindings.
//
// Any thread may call any function. No exception leaves one: a failure is a status, and its text is
// in rs_last_error(). Addresses are those of unified shared memory, or of ordinary host memory.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum { RS_OK, RS_OUT_OF_MEMORY, RS_FAILED } RsStatus;

// The GPUs are Intel's. Of any other device only the name is known.
typedef enum { RS_LEVEL_ZERO_GPU, RS_OPENCL_GPU, RS_CPU, RS_OTHER } RsKind;

// One device, as one of the runtime's backends shows it.
typedef struct {
    RsKind kind;
    // These three end with a nul. The address is empty if the driver does not tell.
    char name[256];
    char driver[64];
    char pci_address[32];
    // Xe cores, or the CPU's threads.
    uint32_t sms;
    // The sizes that it supports are powers of two, and this is their sum.
    uint32_t sub_group_sizes;
    uint32_t max_work_group;
    uint32_t local_bytes;
    uint64_t memory_bytes;
    uint64_t largest_allocation;
    uint8_t shares_host_memory;
    uint8_t has_device_memory;
    uint8_t has_half;
    uint8_t has_matrix_engines;
    uint8_t reports_free_memory;
} RsFacts;

// A device and the context that holds its memory. These and kernels last as long as the process.
typedef struct RsContext RsContext;
typedef struct RsKernel RsKernel;
typedef struct RsQueue RsQueue;
typedef struct RsEvent RsEvent;

// Why this thread's latest call failed. It stays valid until the next failure.
const char* rs_last_error(void);

RsStatus rs_device_count(uint32_t* count);
RsStatus rs_device_facts(uint32_t device, RsFacts* facts);
RsStatus rs_free_memory(uint32_t device, uint64_t* bytes);

RsStatus rs_context_create(uint32_t device, RsContext** context);

// Pinned memory is on the host. Freeing does not wait for queued work.
RsStatus rs_allocate(RsContext* context, uint8_t pinned, uint64_t alignment, uint64_t bytes,
                     uint64_t* address);
RsStatus rs_free(RsContext* context, uint64_t address);

// Compiles a SPIR-V module for the context's device, and finds an entry point in it.
RsStatus rs_kernel_build(RsContext* context, const uint8_t* module, uint64_t module_bytes,
                         const char* entry_point, const char* build_option, RsKernel** kernel);

// Queues run their work in order, and last as long as the process.
RsStatus rs_queue_create(RsContext* context, RsQueue** queue);
// Also reports the failures of queued work, each only once.
RsStatus rs_queue_wait(RsQueue* queue);
// Waits, and leaves those failures for the queue's owner to hear of.
RsStatus rs_queue_drain(RsQueue* queue);

// The kernel takes a struct, which is copied at once, and local memory.
RsStatus rs_launch(RsQueue* queue, const RsKernel* kernel, uint32_t groups, uint32_t group_size,
                   uint32_t local_bytes, const uint8_t* arguments, uint64_t argument_bytes);
RsStatus rs_copy(RsQueue* queue, uint64_t destination, uint64_t source, uint64_t bytes);
RsStatus rs_fill(RsQueue* queue, uint64_t address, uint8_t value, uint64_t bytes);

// A new event stands for no work. Signalling makes it stand for what the queue holds.
RsStatus rs_event_create(RsEvent** event);
RsStatus rs_event_destroy(RsEvent* event);
RsStatus rs_event_signal(RsEvent* event, RsQueue* queue);
RsStatus rs_event_wait(RsEvent* event);
// Holds the queue's later work back until the event's is done.
RsStatus rs_queue_follow(RsQueue* queue, RsEvent* event);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
