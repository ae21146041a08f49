// For kernels whose operands are all F32, at any strides.
#pragma once

#include "common/items.h"

DEVICE float& single_at(const View& view, const Position& at) {
    return *global<float>(address_at(view, at));
}
