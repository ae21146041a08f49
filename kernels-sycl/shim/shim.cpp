// shim.h, over the SYCL runtime. It has no device code, so the system's compiler builds it.

#include "shim.h"

#include <cstdio>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <sycl/sycl.hpp>

namespace experimental = sycl::ext::oneapi::experimental;
namespace info = sycl::info::device;
namespace intel = sycl::ext::intel::info::device;

struct RsContext {
    sycl::device device;
    // Not the platform's default, in which each card's memory would be mapped on all the others.
    sycl::context context{device};
};

struct RsKernel {
    sycl::kernel kernel;
};

struct RsQueue {
    sycl::queue queue;
};

struct RsEvent {
    struct Mark {
        sycl::event event;
        sycl::context context;
    };

    std::optional<Mark> latest() {
        const std::lock_guard lock(mutex);
        return mark;
    }

    std::mutex mutex;
    std::optional<Mark> mark;
};

namespace {

constexpr uint32_t INTEL = 0x8086;

// A plain array, as calls still come after a thread's destructors have run.
thread_local char last_error[4096];

template <size_t N>
void copy_text(char (&buffer)[N], const char* text) {
    std::snprintf(buffer, N, "%s", text);
}

template <typename Work>
RsStatus guarded(Work work) noexcept {
    try {
        work();
        return RS_OK;
    } catch (const std::bad_alloc&) {
        return RS_OUT_OF_MEMORY;
    } catch (const std::exception& error) {
        copy_text(last_error, error.what());
    } catch (...) {
        copy_text(last_error, "an exception of unknown type");
    }
    return RS_FAILED;
}

// Without a handler the runtime ends the process. This one runs inside wait_and_throw().
void rethrow_first(const sycl::exception_list& errors) {
    if (errors.size() > 0) {
        std::rethrow_exception(*errors.begin());
    }
}

// Never destroyed, since the runtime may shut down first.
const std::vector<sycl::device>& devices() {
    static const auto* const all = new std::vector(sycl::device::get_devices());
    return *all;
}

void* pointer(uint64_t address) {
    return reinterpret_cast<void*>(address);
}

RsKind kind_of(const sycl::device& device) {
    if (device.is_gpu() && device.get_backend() == sycl::backend::ext_oneapi_level_zero) {
        return RS_LEVEL_ZERO_GPU;
    }
    if (device.get_backend() != sycl::backend::opencl) {
        return RS_OTHER;
    }
    return device.is_gpu() ? RS_OPENCL_GPU : device.is_cpu() ? RS_CPU : RS_OTHER;
}

// A GPU's compute units are its vector engines, of which an Xe core has several.
uint32_t sms_of(const sycl::device& device) {
    const bool is_known = device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice);
    const uint32_t engines = is_known ? device.get_info<intel::gpu_eu_count_per_subslice>() : 1;
    return std::max(device.get_info<info::max_compute_units>() / std::max(engines, 1u), 1u);
}

void describe_limits(const sycl::device& device, RsFacts& facts) {
    copy_text(facts.driver, device.get_info<info::driver_version>().c_str());
    if (device.has(sycl::aspect::ext_intel_pci_address)) {
        copy_text(facts.pci_address, device.get_info<intel::pci_address>().c_str());
    }
    facts.sms = sms_of(device);
    for (const size_t size : device.get_info<info::sub_group_sizes>()) {
        facts.sub_group_sizes |= size;
    }
    facts.max_work_group = device.get_info<info::max_work_group_size>();
    facts.local_bytes = device.get_info<info::local_mem_size>();
    facts.memory_bytes = device.get_info<info::global_mem_size>();
    facts.largest_allocation = device.get_info<info::max_mem_alloc_size>();
    facts.shares_host_memory = device.get_info<info::host_unified_memory>();
    facts.has_device_memory = device.has(sycl::aspect::usm_device_allocations);
    facts.has_half = device.has(sycl::aspect::fp16);
    facts.has_matrix_engines = device.has(sycl::aspect::ext_intel_matrix);
    facts.reports_free_memory = device.has(sycl::aspect::ext_intel_free_memory);
}

} // namespace

const char* rs_last_error() {
    return last_error;
}

RsStatus rs_device_count(uint32_t* count) {
    return guarded([&] { *count = devices().size(); });
}

RsStatus rs_device_facts(uint32_t index, RsFacts* facts) {
    return guarded([&] {
        const sycl::device& device = devices().at(index);
        *facts = {};
        facts->kind = kind_of(device);
        const uint32_t vendor = device.get_info<info::vendor_id>();
        copy_text(facts->name, device.get_info<info::name>().c_str());
        // Other makers' drivers need not answer the rest.
        if (facts->kind == RS_CPU || (facts->kind != RS_OTHER && vendor == INTEL)) {
            describe_limits(device, *facts);
        } else {
            facts->kind = RS_OTHER;
        }
    });
}

RsStatus rs_free_memory(uint32_t device, uint64_t* bytes) {
    return guarded([&] { *bytes = devices().at(device).get_info<intel::free_memory>(); });
}

RsStatus rs_context_create(uint32_t device, RsContext** context) {
    return guarded([&] { *context = new RsContext{devices().at(device)}; });
}

RsStatus rs_allocate(RsContext* context, uint8_t pinned, uint64_t alignment, uint64_t bytes,
                     uint64_t* address) {
    return guarded([&] {
        const auto kind = pinned ? sycl::usm::alloc::host : sycl::usm::alloc::device;
        void* memory =
            sycl::aligned_alloc(alignment, bytes, context->device, context->context, kind);
        if (memory == nullptr) {
            throw std::bad_alloc();
        }
        *address = reinterpret_cast<uint64_t>(memory);
    });
}

RsStatus rs_free(RsContext* context, uint64_t address) {
    return guarded([&] { sycl::free(pointer(address), context->context); });
}

RsStatus rs_kernel_build(RsContext* context, const uint8_t* module, uint64_t module_bytes,
                         const char* entry_point, const char* build_option, RsKernel** kernel) {
    return guarded([&] {
        const auto* first = reinterpret_cast<const std::byte*>(module);
        auto source = experimental::create_kernel_bundle_from_source(
            context->context, experimental::source_language::spirv,
            std::vector(first, first + module_bytes));
        const experimental::properties options{experimental::build_options(build_option)};
        *kernel =
            new RsKernel{experimental::build(source, options).ext_oneapi_get_kernel(entry_point)};
    });
}

RsStatus rs_queue_create(RsContext* context, RsQueue** queue) {
    return guarded([&] {
        *queue = new RsQueue{sycl::queue(context->context, context->device, rethrow_first,
                                         sycl::property::queue::in_order())};
    });
}

RsStatus rs_queue_wait(RsQueue* queue) {
    return guarded([&] { queue->queue.wait_and_throw(); });
}

RsStatus rs_queue_drain(RsQueue* queue) {
    return guarded([&] { queue->queue.wait(); });
}

RsStatus rs_launch(RsQueue* queue, const RsKernel* kernel, uint32_t groups, uint32_t group_size,
                   uint32_t local_bytes, const uint8_t* arguments, uint64_t argument_bytes) {
    return guarded([&] {
        // Unlike the queue's own functions, this and those below make no event.
        experimental::submit(queue->queue, [&](sycl::handler& handler) {
            handler.set_arg(0, experimental::raw_kernel_arg(arguments, argument_bytes));
            handler.set_arg(1, sycl::local_accessor<uint8_t>(local_bytes, handler));
            const sycl::nd_range<1> range(size_t{groups} * group_size, group_size);
            handler.parallel_for(range, kernel->kernel);
        });
    });
}

RsStatus rs_copy(RsQueue* queue, uint64_t destination, uint64_t source, uint64_t bytes) {
    return guarded(
        [&] { experimental::memcpy(queue->queue, pointer(destination), pointer(source), bytes); });
}

RsStatus rs_fill(RsQueue* queue, uint64_t address, uint8_t value, uint64_t bytes) {
    return guarded([&] { experimental::memset(queue->queue, pointer(address), value, bytes); });
}

RsStatus rs_event_create(RsEvent** event) {
    return guarded([&] { *event = new RsEvent; });
}

RsStatus rs_event_destroy(RsEvent* event) {
    return guarded([&] { delete event; });
}

RsStatus rs_event_signal(RsEvent* event, RsQueue* queue) {
    return guarded([&] {
        RsEvent::Mark mark{queue->queue.ext_oneapi_submit_barrier(), queue->queue.get_context()};
        const std::lock_guard lock(event->mutex);
        event->mark = std::move(mark);
    });
}

RsStatus rs_event_wait(RsEvent* event) {
    return guarded([&] {
        if (auto mark = event->latest()) {
            mark->event.wait_and_throw();
        }
    });
}

RsStatus rs_queue_follow(RsQueue* queue, RsEvent* event) {
    return guarded([&] {
        auto mark = event->latest();
        if (mark && mark->context == queue->queue.get_context()) {
            queue->queue.ext_oneapi_submit_barrier({mark->event});
        } else if (mark) {
            // A driver knows only the events of one context.
            mark->event.wait_and_throw();
        }
    });
}
