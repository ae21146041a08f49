// Items of floating-point tensors. An item of width 4 is an aligned vector of F32; one of width 1
// is an element in any format, at any stride.
#pragma once

#include "common/items.h"

template <int Width>
using Item = Vector<float, Width>;

template <int Width>
DEVICE Item<Width> item_of(float value) {
    Item<Width> item;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
        item.at[i] = value;
    }
    return item;
}

template <int Width>
DEVICE Item<Width> load_item(const Elements& tensor, const Position& at) {
    if constexpr (Width == 1) {
        return {{load_element(tensor, at)}};
    } else {
        return *global<const Item<Width>>(address_at(tensor.view, at));
    }
}

// The same for an operand that may be absent.
template <int Width>
DEVICE Item<Width> load_item_or(float absent, const Elements& tensor, const Position& at) {
    return tensor.view.address == 0 ? item_of<Width>(absent) : load_item<Width>(tensor, at);
}

template <int Width>
DEVICE void store_item(const Elements& tensor, const Position& at, const Item<Width>& item) {
    if constexpr (Width == 1) {
        store_element(tensor, at, item.at[0]);
    } else {
        *global<Item<Width>>(address_at(tensor.view, at)) = item;
    }
}
