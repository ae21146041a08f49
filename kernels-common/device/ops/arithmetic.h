// Element-wise sums, products, scaling and filling.
#pragma once

#include "items.h"

DEVICE float apply_binary(BinaryKind kind, float left, float right) {
    return kind == BinaryKind::Add ? left + right : left * right;
}

// For any floating-point formats and strides.
DEVICE void binary(const BinaryArgs& args) {
    if (!begin_item(args.shape)) {
        return;
    }
    const Position at = locate_item(args.shape);
    const float left = load_element(args.left, at);
    const float right = load_element(args.right, locate_item(args.shape, &args.right_shape));
    store_element(args.output, at, apply_binary(args.kind, left, right));
}

// For rows of whole, aligned vectors of F32.
DEVICE void binary_vectors(const BinaryArgs& args) {
    using Item = Vector<float, 4>;
    if (!begin_item(args.shape)) {
        return;
    }
    const Position at = locate_item(args.shape);
    const Position right_at = locate_item(args.shape, &args.right_shape);
    Item item = *global<const Item>(address_at(args.left.view, at));
    const Item right = *global<const Item>(address_at(args.right.view, right_at));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        item.at[i] = apply_binary(args.kind, item.at[i], right.at[i]);
    }
    *global<Item>(address_at(args.output.view, at)) = item;
}

DEVICE void scale(const ScaleArgs& args) {
    if (begin_item(args.shape)) {
        const Position at = locate_item(args.shape);
        store_element(args.output, at, load_element(args.input, at) * args.factor + args.bias);
    }
}

DEVICE void fill(const ScaleArgs& args) {
    if (begin_item(args.shape)) {
        store_element(args.output, locate_item(args.shape), args.bias);
    }
}
