// Moves bytes through every buffer, copy and event function of the plugin, by ggml's public API.

#include <stdlib.h>
#include <string.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"

enum { BYTES = 1024, RUN = 24, RUNS = 5, OFFSET = 7, TENSOR_STRIDE = 100, HOST_STRIDE = 40 };

static unsigned char pattern[BYTES], expected[BYTES];

static void check(const struct ggml_tensor* tensor) {
    unsigned char found[BYTES];
    ggml_backend_tensor_get(tensor, found, 0, BYTES);
    GGML_ASSERT(memcmp(found, expected, BYTES) == 0);
}

static void fill(struct ggml_tensor* tensor, unsigned char value) {
    ggml_backend_buffer_clear(tensor->buffer, value);
    memset(expected, value, BYTES);
    check(tensor);
}

static void flat_transfers(ggml_backend_t backend, struct ggml_tensor* tensor) {
    fill(tensor, 1);
    ggml_backend_tensor_set(tensor, pattern, 10, 100);
    memcpy(expected + 10, pattern, 100);
    ggml_backend_tensor_memset(tensor, 9, 50, 20);
    memset(expected + 50, 9, 20);
    ggml_backend_tensor_set_async(backend, tensor, pattern + 3, 500, 30);
    memcpy(expected + 500, pattern + 3, 30);

    unsigned char found[600];
    ggml_backend_tensor_get_async(backend, tensor, found, 5, sizeof found);
    ggml_backend_event_t event = ggml_backend_event_new(ggml_backend_get_device(backend));
    ggml_backend_event_record(event, backend);
    ggml_backend_event_wait(backend, event);
    ggml_backend_event_synchronize(event);
    ggml_backend_event_free(event);
    GGML_ASSERT(memcmp(found, expected + 5, sizeof found) == 0);
    check(tensor);
}

static void strided_transfers(ggml_backend_t backend, struct ggml_tensor* tensor, bool async) {
    unsigned char found[BYTES] = {0}, runs[BYTES] = {0};
    fill(tensor, 2);
    for (int i = 0; i < RUNS; i++) {
        memcpy(expected + OFFSET + i * TENSOR_STRIDE, pattern + i * HOST_STRIDE, RUN);
        memcpy(runs + i * HOST_STRIDE, pattern + i * HOST_STRIDE, RUN);
    }
#define LAYOUT OFFSET, RUN, RUNS, TENSOR_STRIDE, HOST_STRIDE
    if (async) {
        ggml_backend_tensor_set_2d_async(backend, tensor, pattern, LAYOUT);
        ggml_backend_tensor_get_2d_async(backend, tensor, found, LAYOUT);
        ggml_backend_synchronize(backend);
    } else {
        ggml_backend_tensor_set_2d(tensor, pattern, LAYOUT);
        ggml_backend_tensor_get_2d(tensor, found, LAYOUT);
    }
    GGML_ASSERT(memcmp(found, runs, BYTES) == 0);
    check(tensor);
}

#ifdef HAS_LISTS
// The same runs and then another tensor's, as a list; and both tensors copied at once.
static void listed_transfers(struct ggml_tensor* a, struct ggml_tensor* b, struct ggml_tensor* c) {
    struct ggml_tensor* tensors[RUNS + 1];
    size_t offsets[RUNS + 1], sizes[RUNS + 1], places[RUNS + 1];
    unsigned char found[BYTES] = {0}, runs[BYTES] = {0};
    fill(a, 4);
    for (int i = 0; i <= RUNS; i++) {
        tensors[i] = i < RUNS ? a : b;
        offsets[i] = OFFSET + i * TENSOR_STRIDE;
        sizes[i] = RUN;
        places[i] = i * HOST_STRIDE;
        memcpy(expected + offsets[i], pattern + places[i], i < RUNS ? RUN : 0);
        memcpy(runs + places[i], pattern + places[i], RUN);
    }
    ggml_backend_tensor_set_n(tensors, pattern, offsets, sizes, places, RUNS + 1);
    ggml_backend_tensor_get_n((const struct ggml_tensor**)tensors, found, offsets, sizes, places,
                              RUNS + 1);
    GGML_ASSERT(memcmp(found, runs, BYTES) == 0);
    check(a);
    ggml_backend_tensor_copy_n((const struct ggml_tensor*[]){a, a}, (struct ggml_tensor*[]){b, c},
                               2);
    check(b);
    check(c);
}
#endif

// With no backends, the copy is synchronous.
static void copy(ggml_backend_t from, ggml_backend_t to, struct ggml_tensor* source,
                 struct ggml_tensor* destination) {
    fill(destination, 3);
    ggml_backend_tensor_set(source, pattern, 0, BYTES);
    if (from) {
        ggml_backend_tensor_copy_async(from, to, source, destination);
        ggml_backend_synchronize(to);
    } else {
        ggml_backend_tensor_copy(source, destination);
    }
    memcpy(expected, pattern, BYTES);
    check(destination);
}

static struct ggml_tensor* new_tensor(ggml_backend_buffer_type_t type) {
    struct ggml_context* context = ggml_init((struct ggml_init_params){4096, NULL, true});
    struct ggml_tensor* tensor = ggml_new_tensor_1d(context, GGML_TYPE_F32, BYTES / 4);
    GGML_ASSERT(ggml_backend_alloc_ctx_tensors_from_buft(context, type));
    GGML_ASSERT(ggml_backend_buffer_get_type(tensor->buffer) == type);
    return tensor;
}

int main(void) {
    for (int i = 0; i < BYTES; i++) {
        pattern[i] = i * 37 + i / 256;
    }
    ggml_backend_reg_t registry = ggml_backend_load(getenv("GGML_BACKEND_PATH"));
    GGML_ASSERT(registry && registry == ggml_backend_load(getenv("GGML_BACKEND_PATH")));
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(registry, 0);
    struct ggml_backend_dev_props props;
    ggml_backend_dev_get_props(device, &props);
    GGML_ASSERT(strcmp(props.name, "RS-CUDA0") == 0 && props.device_id && props.caps.events);

    ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(device);
    GGML_ASSERT(ggml_backend_buft_get_device(type) == device);
    GGML_ASSERT(ggml_backend_buft_alloc_buffer(type, 2 * props.memory_total) == NULL);

    // The plugin must outlive the host's handle to it.
    ggml_backend_unload(registry);

    ggml_backend_t one = ggml_backend_dev_init(device, NULL);
    ggml_backend_t other = ggml_backend_dev_init(device, NULL);
    struct ggml_tensor *a = new_tensor(type), *b = new_tensor(type), *c = new_tensor(type);
    struct ggml_tensor* pinned = new_tensor(ggml_backend_dev_host_buffer_type(device));
    GGML_ASSERT(ggml_backend_buffer_is_host(pinned->buffer));

    flat_transfers(one, a);
    strided_transfers(one, a, false);
    strided_transfers(one, a, true);
#ifdef HAS_LISTS
    listed_transfers(a, b, c);
#endif
    copy(NULL, NULL, a, b);
    copy(one, one, a, b);
    copy(one, other, a, b);
    copy(one, other, pinned, b);
    copy(NULL, NULL, a, pinned);

    ggml_backend_free(one);
    ggml_backend_free(other);
    ggml_backend_buffer_free(a->buffer);
    ggml_backend_buffer_free(b->buffer);
    ggml_backend_buffer_free(c->buffer);
    ggml_backend_buffer_free(pinned->buffer);
    size_t available, total;
    ggml_backend_dev_memory(device, &available, &total);
    GGML_ASSERT(available == props.memory_free);
    return 0;
}
