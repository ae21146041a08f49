// What a token does to a row of a recurrent state. `Rule` in op.rs has the formulas.
#pragma once

#include "common/functions.h"

// One column of the vectors that a head's rows share.
struct Column {
    float key, query, decay, first, second;
};

// What a token has for one row.
struct alignas(16) RowTerms {
    float value, gate, rate;
};

// A rule overrides the steps that it needs.
struct BasicRule {
    static constexpr int vectors = 2;
    static constexpr bool has_gates = false, has_rates = false;
    // Whether each cell has a decay of its own, which stays in a register.
    static constexpr bool has_cell_rates = false;
    // Whether the row is first multiplied by a `probe`, and `recall` is told the sum.
    static constexpr bool recalls = false;

    // These two run once as a token is staged, and not in each thread that reads the result.
    static DEVICE float staged_decay(float decay) {
        return decay;
    }
    static DEVICE RowTerms staged_terms(RowTerms row) {
        return row;
    }

    // Updates a cell, and gives what the query reads in it.
    static DEVICE float advance(float& cell, const Column& column, const RowTerms& row) {
        return cell = fmaf(cell, row.gate, row.value * column.key);
    }
};

struct Linear : BasicRule {
    static constexpr int vectors = 3;

    static DEVICE float advance(float& cell, const Column& column, const RowTerms& row) {
        return cell = fmaf(cell, column.decay, row.value * column.key);
    }
};

struct Delta : BasicRule {
    static constexpr bool has_gates = true, has_rates = true, recalls = true;

    static DEVICE RowTerms staged_terms(RowTerms row) {
        return {row.value, fast_exp(row.gate), row.rate};
    }
    static DEVICE float probe(const Column& column) {
        return column.key;
    }
    static DEVICE void recall(RowTerms& row, float sum) {
        row.value = row.rate * (row.value - row.gate * sum);
    }
};

struct ChannelDelta : Linear {
    static constexpr bool has_rates = true, recalls = true;

    static DEVICE float staged_decay(float decay) {
        return fast_exp(decay);
    }
    static DEVICE float probe(const Column& column) {
        return column.decay * column.key;
    }
    static DEVICE void recall(RowTerms& row, float sum) {
        row.value = row.rate * (row.value - sum);
    }
};

struct Mamba2 : BasicRule {
    static constexpr bool has_gates = true, has_rates = true;

    static DEVICE RowTerms staged_terms(RowTerms row) {
        const float step = softplus(row.gate);
        return {row.value * step, fast_exp(step * row.rate), 0};
    }
};

struct Mamba : BasicRule {
    static constexpr bool has_gates = true, has_cell_rates = true;

    static DEVICE RowTerms staged_terms(RowTerms row) {
        const float step = softplus(row.gate);
        return {row.value * step, step, 0};
    }
    static DEVICE float advance(float& cell, const Column& column, const RowTerms& row) {
        return cell = fmaf(cell, fast_exp(row.gate * column.decay), row.value * column.key);
    }
};

struct Rwkv6 : BasicRule {
    static constexpr int vectors = 4;

    static DEVICE float advance(float& cell, const Column& column, const RowTerms& row) {
        const float news = row.value * column.key, seen = fmaf(column.first, news, cell);
        cell = fmaf(cell, column.decay, news);
        return seen;
    }
};

struct Rwkv7 : BasicRule {
    static constexpr int vectors = 5;
    static constexpr bool recalls = true;

    static DEVICE float probe(const Column& column) {
        return column.first;
    }
    static DEVICE void recall(RowTerms& row, float sum) {
        row.rate = sum;
    }
    static DEVICE float advance(float& cell, const Column& column, const RowTerms& row) {
        const float news = fmaf(row.rate, column.second, row.value * column.key);
        return cell = fmaf(cell, column.decay, news);
    }
};
