// A gated linear unit on its own. An item is one element, or a whole 16-byte vector.
#pragma once

#include "common/activation.h"
#include "common/items.h"
#include "elementwise/args.h"

template <typename Format, int Width>
DEVICE void glu(const GatedUnitArgs& args) {
    using Item = Vector<typename Format::Storage, Width>;
    if (!begin_item(args.shape)) {
        return;
    }
    const Position at = locate_item(args.shape);
    const Item gate = *global<const Item>(address_at(args.gate, at));
    const Item up = *global<const Item>(address_at(args.up, at));
    Item result;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
        result.at[i] = Format::convert(
            gated(args.glu, Format::dequantize(gate.at[i]), Format::dequantize(up.at[i])));
    }
    *global<Item>(address_at(args.output, at)) = result;
}
