// Draws a graph that is wired as models are, with the things that models do only now and then:
// in-place ops, views, and intermediates with a second reader.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "ggml.h"

// One seed always gives the same graph.
class Model {
  public:
    struct Leaf {
        ggml_tensor* tensor;
        // How far values lie from `mean`, or one of the kinds below.
        float spread, mean;
    };
    // Each row holds 0, 1, 2... in any order; counts on with each run; hides later cells.
    static constexpr float SHUFFLED = -1, POSITIONS = -2, MASK = -3;
    static constexpr int CACHE_CELLS = 256;

    ggml_context* const weight_context = context();
    ggml_context* const state_context = context();
    ggml_context* const graph_context = context();
    ggml_cgraph* const graph = ggml_new_graph(graph_context);
    std::vector<Leaf> weights, states, inputs;
    std::vector<ggml_tensor*> outputs;

    // `is_small` keeps to sizes that a simulator computes quickly.
    // With `is_dequantized` the same graph has all its weights in F32.
    Model(unsigned seed, bool is_small, bool is_dequantized = false)
        : random(seed), is_dequantized(is_dequantized) {
        width = is_small ? 256 : pick({256, 512, 1024});
        tokens = is_small ? pick({1, 1, 2, 3, 9}) : pick({1, 1, 1, 2, 3, 4, 7, 8, 16, 33, 80});
        ggml_tensor* x = input(GGML_TYPE_F32, {width, tokens}, 1);
        // As after an embedding, the first node has a weight, which places it.
        x = seen(ggml_mul(c, x, gain(width)));
        for (int left = pick({2, 3, 4}); left > 0; --left) {
            const auto layer = pick({&Model::feed_forward, &Model::attention, &Model::experts,
                                     &Model::recurrent, &Model::in_place, &Model::views});
            ggml_tensor* const update = seen((this->*layer)(normed(x)));
            x = seen(chance(0.5) ? ggml_add(c, update, x) : ggml_add(c, x, update));
            ggml_build_forward_expand(graph, x);
        }
        output(chance(0.5) ? project(normed(x), 96) : x);
        for (ggml_tensor* tensor : second_readers) {
            output(chance(0.5) ? tensor : ggml_scale(c, tensor, 2));
        }
    }

    ~Model() {
        for (ggml_context* own : {weight_context, state_context, graph_context}) {
            ggml_free(own);
        }
    }

  private:
    using Shape = std::vector<int64_t>;
    ggml_context* const c = graph_context;
    std::mt19937 random;
    const bool is_dequantized;
    int width, tokens;
    std::vector<ggml_tensor*> second_readers;

    static ggml_context* context() {
        return ggml_init({2048 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true});
    }
    template <typename T>
    T pick(std::initializer_list<T> choices) {
        return choices.begin()[random() % choices.size()];
    }
    bool chance(double probability) {
        return random() % 1000 < 1000 * probability;
    }

    static ggml_tensor* leaf(ggml_context* in, std::vector<Leaf>& list, ggml_type type,
                             const Shape& shape, float spread, float mean = 0) {
        list.push_back({ggml_new_tensor(in, type, shape.size(), shape.data()), spread, mean});
        return list.back().tensor;
    }
    ggml_tensor* weight(ggml_type type, const Shape& shape, float spread, float mean = 0) {
        return leaf(weight_context, weights, is_dequantized ? GGML_TYPE_F32 : type, shape, spread,
                    mean);
    }
    ggml_tensor* state(ggml_type type, const Shape& shape) {
        return leaf(state_context, states, type, shape, 0.5f);
    }
    ggml_tensor* input(ggml_type type, const Shape& shape, float spread) {
        ggml_tensor* const tensor = leaf(c, inputs, type, shape, spread);
        ggml_set_input(tensor);
        return tensor;
    }
    ggml_tensor* gain(int count) {
        return weight(GGML_TYPE_F32, {count}, 0.3f, 1);
    }
    ggml_tensor* matrix(ggml_type type, const Shape& shape) {
        return weight(type, shape, std::sqrt(3.0f / shape[0]));
    }
    ggml_type format() {
        return pick({GGML_TYPE_F32, GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q4_K,
                     GGML_TYPE_Q4_K, GGML_TYPE_Q6_K, GGML_TYPE_MXFP4});
    }
    void output(ggml_tensor* tensor) {
        ggml_set_output(tensor);
        // The allocator keeps a view's memory only if its owner is an output too.
        ggml_set_output(tensor->view_src ? tensor->view_src : tensor);
        ggml_build_forward_expand(graph, tensor);
        outputs.push_back(tensor);
    }
    // Now and then gives `tensor` another reader, at the end of the graph.
    ggml_tensor* seen(ggml_tensor* tensor) {
        if (chance(0.08) && ggml_is_contiguous(tensor)) {
            second_readers.push_back(tensor);
        }
        return tensor;
    }

    ggml_tensor* normed(ggml_tensor* x) {
        x = seen(chance(0.8) ? ggml_rms_norm(c, x, 1e-5f) : ggml_norm(c, x, 1e-5f));
        x = seen(ggml_mul(c, x, gain(x->ne[0])));
        return chance(0.15) ? seen(ggml_add(c, x, weight(GGML_TYPE_F32, {x->ne[0]}, 0.1f))) : x;
    }

    ggml_tensor* project(ggml_tensor* x, int rows) {
        x = seen(ggml_mul_mat(c, matrix(format(), {x->ne[0], rows}), x));
        x = chance(0.1) ? seen(ggml_mul(c, x, gain(1))) : x;
        return chance(0.2) ? seen(ggml_add(c, x, weight(GGML_TYPE_F32, {rows}, 0.1f))) : x;
    }

    ggml_tensor* gated(ggml_tensor* gate, ggml_tensor* up) {
        if (chance(0.15)) {
            return seen(ggml_mul(c, seen(ggml_silu(c, gate)), up));
        }
        return seen(pick({ggml_swiglu_split, ggml_swiglu_split, ggml_geglu_split})(c, gate, up));
    }

    ggml_tensor* feed_forward(ggml_tensor* x) {
        const int hidden = pick({256, 512});
        if (chance(0.2)) {
            return project(seen(ggml_swiglu(c, project(x, 2 * hidden))), width);
        }
        ggml_tensor* const up = project(x, hidden);
        return project(gated(project(x, hidden), up), width);
    }

    ggml_tensor* attention(ggml_tensor* x) {
        const int size = pick({64, 128}), heads = 256 / size, cached_heads = pick({1, heads});
        const bool has_norms = chance(0.5);
        const int mode = pick({0, GGML_ROPE_TYPE_NEOX});
        ggml_tensor* const positions = input(GGML_TYPE_I32, {tokens}, POSITIONS);
        ggml_tensor* const cells = input(GGML_TYPE_I64, {tokens}, POSITIONS);
        const auto rotated = [&](int count) {
            ggml_tensor* y = ggml_reshape_3d(c, project(x, size * count), size, count, tokens);
            y = has_norms ? ggml_mul(c, ggml_rms_norm(c, y, 1e-5f), gain(size)) : y;
            return seen(ggml_rope(c, y, positions, size, mode));
        };
        const ggml_type type = pick({GGML_TYPE_F16, GGML_TYPE_F16, GGML_TYPE_Q8_0});
        const auto cached = [&](ggml_tensor* rows) {
            ggml_tensor* const cache = state(type, {size * cached_heads, CACHE_CELLS});
            rows = ggml_reshape_2d(c, rows, size * cached_heads, tokens);
            ggml_build_forward_expand(graph, ggml_set_rows(c, cache, rows, cells));
            return ggml_view_3d(c, cache, size, CACHE_CELLS, cached_heads, cache->nb[1],
                                ggml_row_size(type, size), 0);
        };
        ggml_tensor* const queries = rotated(heads);
        ggml_tensor* const values = project(x, size * cached_heads);
        ggml_tensor* const keys = rotated(cached_heads);
        for (ggml_tensor* tensor : {queries, values, keys}) {
            ggml_build_forward_expand(graph, tensor);
        }
        ggml_tensor* const key_cache = cached(keys);
        ggml_tensor* const value_cache = cached(values);
        ggml_tensor* const mask = input(GGML_TYPE_F16, {CACHE_CELLS, tokens}, MASK);
        ggml_tensor* const y = ggml_flash_attn_ext(c, ggml_permute(c, queries, 0, 2, 1, 3),
                                                   key_cache, value_cache, mask, 1.0f / size, 0, 0);
        return project(ggml_reshape_2d(c, seen(y), 256, tokens), width);
    }

    ggml_tensor* experts(ggml_tensor* x) {
        const int count = pick({4, 8}), used = pick({1, 2, 3});
        // Logits that lie 1 apart, and a router too weak to reorder them: no tie is ever near.
        ggml_tensor* logits = ggml_mul_mat(c, weight(GGML_TYPE_F32, {width, count}, 1e-3f), x);
        logits = ggml_add(c, logits, input(GGML_TYPE_F32, {count, tokens}, SHUFFLED));
        ggml_tensor* const shares = seen(ggml_soft_max(c, logits));
        ggml_tensor* const ids = ggml_argsort_top_k(c, shares, used);
        ggml_tensor* chosen = ggml_get_rows(c, ggml_reshape_3d(c, shares, 1, count, tokens), ids);
        if (chance(0.6)) {
            chosen = ggml_reshape_2d(c, chosen, used, tokens);
            ggml_tensor* const sum = ggml_clamp(c, ggml_sum_rows(c, chosen), 6.1e-5f, INFINITY);
            chosen = ggml_reshape_3d(c, ggml_div(c, chosen, sum), 1, used, tokens);
        }
        ggml_build_forward_expand(graph, seen(chosen));

        const ggml_type type = format();
        const bool has_biases = chance(0.3);
        const auto routed = [&](ggml_tensor* y, int rows) {
            y = seen(ggml_mul_mat_id(c, matrix(type, {y->ne[0], rows, count}), y, ids));
            return has_biases ? ggml_add_id(c, y, weight(GGML_TYPE_F32, {rows, count}, 0.1f), ids)
                              : y;
        };
        x = ggml_reshape_3d(c, x, width, 1, tokens);
        ggml_tensor* const up = routed(x, 256);
        x = seen(ggml_mul(c, routed(gated(routed(x, 256), up), width), chosen));
        std::vector<ggml_tensor*> slots;
        for (int slot = 0; slot < used; ++slot) {
            slots.push_back(ggml_view_2d(c, x, width, tokens, x->nb[2], slot * x->nb[1]));
            ggml_build_forward_expand(graph, slots.back());
        }
        x = slots[0];
        for (int slot = 1; slot < used; ++slot) {
            x = ggml_add(c, x, slots[slot]);
        }
        return used == 1 ? ggml_cont(c, x) : x;
    }

    // A short convolution, and a gated delta rule or Mamba, each with a state that lasts from run
    // to run.
    ggml_tensor* recurrent(ggml_tensor* x) {
        const int size = 64, heads = 4, inner = size * heads;
        ggml_tensor* const tail = state(GGML_TYPE_F32, {3, inner});
        ggml_tensor* y = ggml_concat(c, tail, ggml_transpose(c, project(x, inner)), 0);
        ggml_tensor* const last = ggml_view_2d(c, y, 3, inner, y->nb[1], tokens * sizeof(float));
        ggml_build_forward_expand(graph, ggml_cpy(c, last, tail));
        y = seen(ggml_silu(c, ggml_ssm_conv(c, y, weight(GGML_TYPE_F32, {4, inner}, 0.8f))));
        y = ggml_reshape_3d(c, y, size, heads, tokens);

        const auto per_head = [&] {
            return ggml_reshape_3d(c, ggml_sigmoid(c, project(x, heads)), 1, heads, tokens);
        };
        // As in llama.cpp, each sequence's state comes from any slot of a cache, and goes to its
        // own.
        const int sequences = tokens % 2 == 0 && chance(0.5) ? 2 : 1, length = tokens / sequences;
        const auto by_sequence = [&](ggml_tensor* z) {
            return ggml_reshape_4d(c, z, z->ne[0], heads, length, sequences);
        };
        ggml_tensor* const cache = state(GGML_TYPE_F32, {size * inner, 3});
        ggml_tensor* const slots =
            ggml_view_1d(c, input(GGML_TYPE_I32, {3}, SHUFFLED), sequences, 0);
        ggml_tensor* const keys = by_sequence(ggml_l2_norm(c, y, 1e-6f));
        if (chance(0.7)) {
            ggml_tensor* const memory = seen(ggml_get_rows(c, cache, slots));
            ggml_build_forward_expand(graph, memory);
            ggml_tensor* const decay = by_sequence(ggml_neg(c, per_head()));
            y = ggml_gated_delta_net(c, keys, keys, by_sequence(y), decay, by_sequence(per_head()),
                                     ggml_reshape_4d(c, memory, size, size, heads, sequences), 1);
        } else {
            y = ggml_ssm_scan(c, ggml_reshape_4d(c, cache, size, size, heads, 3), by_sequence(y),
                              ggml_reshape_3d(c, per_head(), heads, length, sequences),
                              ggml_neg(c, ggml_abs(c, weight(GGML_TYPE_F32, {1, heads}, 1))), keys,
                              keys, slots, 1);
        }
        const size_t row = inner * sizeof(float);
        ggml_tensor* const next = ggml_view_1d(c, seen(y), sequences * size * inner, tokens * row);
        ggml_build_forward_expand(graph,
                                  ggml_cpy(c, seen(next), ggml_view_1d(c, cache, next->ne[0], 0)));
        return project(normed(ggml_view_2d(c, y, inner, tokens, row, 0)), width);
    }

    ggml_tensor* in_place(ggml_tensor* x) {
        ggml_tensor* y = ggml_mul_mat(c, matrix(format(), {width, width}), x);
        for (int left = pick({1, 2, 3}); left > 0; --left) {
            const size_t row = y->nb[1], plane = y->nb[2];
            switch (random() % 7) {
            case 0:
                y = ggml_silu_inplace(c, y);
                break;
            case 1:
                y = ggml_add_inplace(c, y, x);
                break;
            case 2:
                y = ggml_mul_inplace(c, ggml_rms_norm_inplace(c, y, 1e-5f), gain(width));
                break;
            case 3:
                y = ggml_set_inplace(c, y, project(x, 32), row, plane, plane, 64);
                break;
            case 4:
                y = ggml_acc_inplace(c, y, project(x, 32), row, plane, plane, 0);
                break;
            case 5:
                // The plugin has no kernel for this one.
                y = ggml_soft_max_ext_back_inplace(c, y, ggml_soft_max(c, x), width, 0);
                break;
            default:
                y = ggml_scale_inplace(c, y, 0.5f);
            }
        }
        return y;
    }

    ggml_tensor* views(ggml_tensor* x) {
        ggml_tensor* const both = project(x, 2 * width);
        const auto half = [&](int index) {
            return ggml_view_2d(c, both, width, tokens, both->nb[1], index * both->nb[1] / 2);
        };
        if (chance(0.5)) {
            return project(seen(ggml_mul(c, half(0), ggml_cont(c, half(1)))), width);
        }
        ggml_tensor* const turned = seen(ggml_cont(c, ggml_transpose(c, half(0))));
        return ggml_add(c, ggml_cont(c, ggml_transpose(c, turned)), half(1));
    }
};
