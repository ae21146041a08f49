// Windows that slide over an image. An item is an element of the output.
#pragma once

#include "common/items.h"
#include "convolution/args.h"

// Where a tap lies. One before the image's start wraps round, and so lies past its end.
DEVICE u32 pixel_under(const Axis& axis, u32 place, u32 tap) {
    return place * axis.stride.length + tap * axis.dilation - axis.padding;
}

DEVICE void im2col(const Im2ColArgs& args) {
    const Position at = locate_item(args.shape);
    const Position tap = locate(at.i0, args.patch),
                   place = locate(args.first_place + at.i1, args.places);
    const u32 x = pixel_under(args.axes[0], place.i0, tap.i0),
              y = pixel_under(args.axes[1], place.i1, tap.i1),
              z = pixel_under(args.axes[2], place.i2, tap.i2);
    if (!begin_item(args.shape)) {
        return;
    }
    Elements image = args.image;
    image.view.address += place.i3 * args.image_stride;
    const bool is_inside =
        x < args.axes[0].pixels && y < args.axes[1].pixels && z < args.axes[2].pixels;
    store_element(args.output, at, is_inside ? load_element(image, {x, y, z, tap.i3}) : 0.0f);
}

// Calls `visit(place, tap)` for each tap that lies on a pixel.
template <typename Visit>
DEVICE void for_each_tap_on(const Axis& axis, u32 pixel, Visit visit) {
    const u32 padded = pixel + axis.padding;
    u32 place = lesser(quotient(padded, axis.stride), axis.places - 1);
    for (u32 tap = padded - place * axis.stride.length; tap < axis.size && place != ~0u;
         tap += axis.stride.length) {
        visit(place--, tap);
    }
}

DEVICE void col2im(const Col2ImArgs& args) {
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    const Axis &across = args.axes[0], &down = args.axes[1];
    float sum = 0.0f;
    for_each_tap_on(down, at.i1, [&](u32 place_y, u32 tap_y) {
        for_each_tap_on(across, at.i0, [&](u32 place_x, u32 tap_x) {
            const u64 tap = (u64{at.i2} * down.size + tap_y) * across.size + tap_x;
            sum += load_element(args.patches, {tap, u64{place_y} * across.places + place_x, 0, 0});
        });
    });
    store_element(args.output, at, sum);
}

DEVICE void pool(const PoolArgs& args) {
    Position at = locate_item(args.shape);
    if (args.has_channels_first) {
        at = {at.i1, at.i2, static_cast<u32>(at.i0), at.i3};
    }
    if (!begin_item(args.shape)) {
        return;
    }
    const Axis &across = args.axes[0], &down = args.axes[1];
    // As in ggml, the largest of nothing is the lowest finite number.
    float result = args.kind == PoolKind::Max ? -0x1.fffffep127f : 0.0f;
    u32 count = 0;
    for (u32 tap_y = 0; tap_y < down.size; ++tap_y) {
        for (u32 tap_x = 0; tap_x < across.size; ++tap_x) {
            const u32 x = pixel_under(across, at.i0, tap_x), y = pixel_under(down, at.i1, tap_y);
            if (x >= across.pixels || y >= down.pixels) {
                continue;
            }
            const float value = load_element(args.input, {x, y, at.i2, at.i3});
            const float weight = args.kind == PoolKind::Weighted
                                     ? load_element(args.weights, {tap_x, tap_y, 0, at.i2})
                                     : 1.0f;
            result =
                args.kind == PoolKind::Max ? fmaxf(result, value) : fmaf(value, weight, result);
            ++count;
        }
    }
    const u32 divisor = args.kind == PoolKind::Mean         ? greater(count, 1u)
                        : args.kind == PoolKind::PaddedMean ? across.size * down.size
                                                            : 1;
    store_element(args.output, at, result / static_cast<float>(divisor));
}
