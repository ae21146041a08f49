// Compares a device's logits with the CPU's, for a prompt, for decoding and for parallel sequences.
//
//     compare_logits MODEL.gguf CPU REFERENCE         writes the file REFERENCE
//     compare_logits MODEL.gguf RS-CUDA0 REFERENCE    reads it
//
// With a LENGTH after those, there is only one sequence of so many tokens, and its last quarter is
// decoded. That shows whether a recurrent state drifts.
//
// The tokens are fixed in advance, so every device sees the same ones and the model needs no
// tokenizer. docs/contributing.md says how to build this.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "llama.h"

namespace {

// In each of `steps` batches, each of `sequences` gets `tokens` more.
struct Phase {
    const char* name;
    int first_sequence, sequences, first_position, steps, tokens;
};

constexpr int PROMPT = 64, PARALLEL = 32, BATCH = 500;

std::vector<Phase> phases(int length) {
    if (length == 0) {
        return {{"prompt", 0, 1, 0, 1, PROMPT},
                {"decode", 0, 1, PROMPT, 200, 1},
                {"parallel", 1, PARALLEL, 0, 4, 1}};
    }
    const int batches = length * 3 / 4 / BATCH, prompt = batches * BATCH;
    return {{"prompt", 0, 1, 0, batches, BATCH}, {"decode", 0, 1, prompt, length - prompt, 1}};
}

void require(bool condition, const std::string& otherwise) {
    if (!condition) {
        std::fprintf(stderr, "%s\n", otherwise.c_str());
        std::exit(1);
    }
}

llama_context* open_context(const char* path, const char* device_name, bool is_cpu, int length) {
    ggml_backend_load_all();
    ggml_backend_dev_t device = ggml_backend_dev_by_name(device_name);
    require(device, std::string("there is no device ") + device_name);
    ggml_backend_dev_t devices[] = {is_cpu ? nullptr : device, nullptr};
    llama_model_params model_options = llama_model_default_params();
    model_options.devices = devices;
    model_options.use_extra_bufts = false;
    llama_model* model = llama_model_load_from_file(path, model_options);
    require(model, std::string("cannot load ") + path);

    llama_context_params options = llama_context_default_params();
    options.n_seq_max = length == 0 ? 1 + PARALLEL : 1;
    options.n_ctx = options.n_batch = std::max(length, 512) * options.n_seq_max;
    options.n_threads = options.n_threads_batch = std::thread::hardware_concurrency();
    llama_context* context = llama_init_from_model(model, options);
    require(context, "cannot make a context");
    return context;
}

// The logits of every token, by position and then by sequence.
std::vector<float> run(llama_context* context, const Phase& phase, int vocabulary) {
    std::minstd_rand random(1 + phase.first_sequence + phase.first_position);
    std::vector<float> logits;
    llama_batch_ext* batch = llama_batch_ext_init(context);
    const int count = phase.tokens * phase.sequences;
    for (int step = 0; step < phase.steps; ++step) {
        llama_batch_ext_clear(batch);
        for (int i = 0; i < count; ++i) {
            const llama_pos position =
                phase.first_position + step * phase.tokens + i / phase.sequences;
            llama_batch_ext_add_token(batch, phase.first_sequence + i % phase.sequences,
                                      random() % vocabulary);
            llama_batch_ext_set_pos(batch, i, &position);
            llama_batch_ext_set_output_logits(batch, i, true);
        }
        require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) == 0, "decoding failed");
        for (int i = 0; i < count; ++i) {
            const float* row = llama_get_logits_ith(context, i);
            logits.insert(logits.end(), row, row + vocabulary);
        }
    }
    llama_batch_ext_free(batch);
    return logits;
}

// Two runs with the same hash gave the same bits.
void report(const char* name, const std::vector<float>& found, const std::vector<float>& expected,
            int vocabulary) {
    double error = 0, size = 0;
    for (size_t i = 0; i < found.size(); ++i) {
        error += std::pow(found[i] - expected[i], 2);
        size += std::pow(expected[i], 2);
    }
    size_t agreed = 0;
    for (size_t first = 0; first < found.size(); first += vocabulary) {
        const auto top = [&](const float* row) {
            return std::max_element(row, row + vocabulary) - row;
        };
        agreed += top(&found[first]) == top(&expected[first]);
    }
    const std::string_view bytes(reinterpret_cast<const char*>(found.data()), 4 * found.size());
    std::printf("%-8s  error %.3f%%  same top token %zu of %zu  hash %016zx\n", name,
                100 * std::sqrt(error / size), agreed, found.size() / vocabulary,
                std::hash<std::string_view>{}(bytes));
}

} // namespace

int main(int count, char** arguments) {
    const int length = count == 5 ? std::atoi(arguments[4]) : 0;
    require(count == 4 || (length >= 1000 && length <= 100000),
            "usage: compare_logits MODEL.gguf DEVICE REFERENCE [LENGTH, from 1000 to 100000]");
    const std::string path = arguments[3];
    const bool is_cpu = std::string_view(arguments[2]) == "CPU";
    std::fstream reference(path, std::ios::binary | (is_cpu ? std::ios::out : std::ios::in));
    require(reference.good(), "cannot open " + path);
    llama_context* context = open_context(arguments[1], arguments[2], is_cpu, length);
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
    for (Phase phase : phases(length)) {
        if (is_cpu) {
            // One batch is much quicker.
            phase.tokens *= phase.steps;
            phase.steps = 1;
        }
        std::vector<float> logits = run(context, phase, vocabulary);
        if (is_cpu) {
            reference.write(reinterpret_cast<char*>(logits.data()), 4 * logits.size()).flush();
            require(reference.good(), "cannot write " + path);
            continue;
        }
        std::vector<float> expected(logits.size());
        reference.read(reinterpret_cast<char*>(expected.data()), 4 * expected.size());
        require(reference.good(), path + " is too short for this model");
        report(phase.name, logits, expected, vocabulary);
    }
    llama_free(context);
}
