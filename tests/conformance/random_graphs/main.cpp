// Runs random graphs through ggml's scheduler, and compares a device's outputs with the CPU's.
//
//     random_graphs DEVICE small|large FIRST_SEED COUNT [STOCK_DEVICE]
//
// The CPU gets the weights dequantized, since otherwise it rounds activations more than a device
// may. A graph that fails on STOCK_DEVICE too is set aside. That may be the CPU, which then gets
// the weights as they are.

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "model.h"

// A graph runs directly, then is recorded, then is replayed.
constexpr int RUNS = 3;
constexpr double MOST_NMSE = 5e-3;

using Values = std::vector<float>;

static Values draw(const Model::Leaf& leaf, int run, std::mt19937& random) {
    const int64_t columns = leaf.tensor->ne[0], rows = ggml_nrows(leaf.tensor);
    Values values(columns * rows);
    for (int64_t row = 0; row < rows; ++row) {
        float* const first = &values[row * columns];
        if (leaf.spread == Model::SHUFFLED) {
            std::iota(first, first + columns, 0);
            std::shuffle(first, first + columns, random);
        } else if (leaf.spread == Model::POSITIONS) {
            std::iota(first, first + columns, 5 + run * columns);
        } else if (leaf.spread == Model::MASK) {
            std::fill(first + 6 + run * rows + row, first + columns, -INFINITY);
        } else {
            std::generate_n(first, columns,
                            [&] { return leaf.mean + leaf.spread * (random() * 0x1p-31f - 1); });
        }
    }
    return values;
}

// The bytes of each leaf.
using Contents = std::vector<std::vector<char>>;

static Contents draw_all(const std::vector<Model::Leaf>& leaves, int run, std::mt19937& random) {
    Contents contents;
    for (const Model::Leaf& leaf : leaves) {
        const Values values = draw(leaf, run, random);
        const ggml_tensor* const tensor = leaf.tensor;
        void* const bytes = contents.emplace_back(ggml_nbytes(tensor)).data();
        if (tensor->type == GGML_TYPE_I32) {
            std::copy(values.begin(), values.end(), static_cast<int32_t*>(bytes));
        } else if (tensor->type == GGML_TYPE_I64) {
            std::copy(values.begin(), values.end(), static_cast<int64_t*>(bytes));
        } else {
            ggml_quantize_chunk(tensor->type, values.data(), bytes, 0, ggml_nrows(tensor),
                                tensor->ne[0], nullptr);
        }
    }
    return contents;
}

static Contents dequantize(const std::vector<Model::Leaf>& leaves, Contents contents) {
    for (size_t i = 0; i < leaves.size(); ++i) {
        const int64_t count = ggml_nelements(leaves[i].tensor);
        if (const auto to_float = ggml_get_type_traits(leaves[i].tensor->type)->to_float) {
            std::vector<char> values(count * sizeof(float));
            to_float(contents[i].data(), reinterpret_cast<float*>(values.data()), count);
            contents[i] = values;
        }
    }
    return contents;
}

static void fill(const std::vector<Model::Leaf>& leaves, const Contents& contents) {
    for (size_t i = 0; i < leaves.size(); ++i) {
        ggml_backend_tensor_set(leaves[i].tensor, contents[i].data(), 0, contents[i].size());
    }
}

struct Case {
    unsigned seed;
    bool is_small;
    Contents weights, dequantized, states, inputs[RUNS];

    Case(unsigned seed, bool is_small) : seed(seed), is_small(is_small) {
        const Model model(seed, is_small);
        std::mt19937 random(seed);
        weights = draw_all(model.weights, 0, random);
        dequantized = dequantize(model.weights, weights);
        states = draw_all(model.states, 0, random);
        for (int run = 0; run < RUNS; ++run) {
            inputs[run] = draw_all(model.inputs, run, random);
        }
    }

    // Every output of every run, with the weights on the first of `backends`. None on a failure.
    std::vector<Values> compute(std::vector<ggml_backend_t> backends) const {
        const bool is_reference = backends.size() == 1;
        const Model model(seed, is_small, is_reference);
        ggml_backend_buffer_t const buffers[] = {
            ggml_backend_alloc_ctx_tensors(model.weight_context, backends[0]),
            ggml_backend_alloc_ctx_tensors(model.state_context, backends[0])};
        ggml_backend_buffer_set_usage(buffers[0], GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
        fill(model.weights, is_reference ? dequantized : weights);
        fill(model.states, states);
        ggml_backend_sched_t const scheduler = ggml_backend_sched_new(
            backends.data(), nullptr, backends.size(), GGML_DEFAULT_GRAPH_SIZE, false, true);
        std::vector<Values> results;
        bool works = ggml_backend_sched_alloc_graph(scheduler, model.graph);
        for (int run = 0; run < RUNS && works; ++run) {
            fill(model.inputs, inputs[run]);
            works = ggml_backend_sched_graph_compute(scheduler, model.graph) == GGML_STATUS_SUCCESS;
            for (const ggml_tensor* output : model.outputs) {
                results.emplace_back(ggml_nelements(output));
                ggml_backend_tensor_get(output, results.back().data(), 0, ggml_nbytes(output));
            }
        }
        ggml_backend_sched_free(scheduler);
        for (ggml_backend_buffer_t buffer : buffers) {
            ggml_backend_buffer_free(buffer);
        }
        return works ? results : std::vector<Values>();
    }
};

// The worst of the outputs' normalized mean squared errors.
static double error(const std::vector<Values>& got, const std::vector<Values>& expected) {
    double worst = got.size() == expected.size() && !got.empty() ? 0 : INFINITY;
    for (size_t output = 0; output < got.size() && worst < INFINITY; ++output) {
        double wrong = 0, power = 0;
        for (size_t i = 0; i < got[output].size(); ++i) {
            wrong += std::pow(double{got[output][i]} - expected[output][i], 2);
            power += std::pow(double{expected[output][i]}, 2);
        }
        worst = std::isfinite(wrong / power) ? std::max(worst, wrong / power) : INFINITY;
    }
    return worst;
}

static ggml_backend_t open_device(const char* name) {
    ggml_backend_t const backend = ggml_backend_init_by_name(name, nullptr);
    if (!backend) {
        fprintf(stderr, "there is no device %s\n", name);
        exit(2);
    }
    return backend;
}

int main(int count, char** words) {
    if (count < 5) {
        fputs("usage: random_graphs DEVICE small|large FIRST_SEED COUNT [STOCK_DEVICE]\n", stderr);
        return 2;
    }
    ggml_backend_load_all();
    ggml_backend_t const device = open_device(words[1]), cpu = open_device("CPU");
    ggml_backend_t const stock = count > 5 ? open_device(words[5]) : nullptr;
    ggml_backend_reg_t const cpu_registry =
        ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    reinterpret_cast<ggml_backend_set_n_threads_t>(
        ggml_backend_reg_get_proc_address(cpu_registry, "ggml_backend_set_n_threads"))(cpu, 1);

    const unsigned first = atoi(words[3]), end = first + atoi(words[4]);
    int passed = 0, set_aside = 0, failed = 0;
    for (unsigned seed = first; seed < end; ++seed) {
        // A crash is then of the last seed that was named.
        fprintf(stderr, "seed %u\n", seed);
        const Case drawn(seed, strcmp(words[2], "small") == 0);
        const auto expected = drawn.compute({cpu});
        const double found = error(drawn.compute({device, cpu}), expected);
        if (found <= MOST_NMSE) {
            ++passed;
        } else if (stock && error(drawn.compute({stock, cpu}), expected) > MOST_NMSE) {
            ++set_aside;
        } else {
            ++failed;
            printf("seed %u: NMSE %g\n", seed, found);
        }
    }
    printf("%d passed, %d set aside, %d failed\n", passed, set_aside, failed);
    for (ggml_backend_t backend : {device, cpu, stock}) {
        ggml_backend_free(backend);
    }
    return failed > 0 || passed == 0;
}
