// An image at another size. Each filter is a run of weighted pixels along x, times one along y.
#pragma once

#include "common/items.h"
#include "resample/args.h"

// The pixels from `first` to before `end`. Those outside the image stand for the one at its edge.
struct Taps {
    Filter filter;
    i32 first, end, last_pixel;
    // Where the output's pixel lies, in the input's; and one over the filter's width.
    float place, narrowing = 1.0f;

    DEVICE Taps(const ResampleArgs& args, int axis, u32 index, Filter filter)
        : filter(filter), last_pixel(args.pixels[axis] - 1) {
        const float scale = args.scales[axis], at = static_cast<float>(index);
        const float from_edge = (at + args.centre) / scale;
        place = from_edge - args.centre;
        if (filter == Filter::Nearest) {
            first = static_cast<i32>(at / scale);
            end = first + 1;
        } else if (filter == Filter::Tent) {
            const float reach = fmaxf(1.0f, 1.0f / scale);
            narrowing = 1.0f / reach;
            first = greater(static_cast<i32>(from_edge - reach + args.centre), 0);
            end = lesser(static_cast<i32>(from_edge + reach + args.centre), last_pixel + 1);
        } else {
            const i32 reach = filter == Filter::Cubic ? 2 : 1;
            first = static_cast<i32>(floorf(place)) + 1 - reach;
            end = first + 2 * reach;
        }
    }

    DEVICE u32 pixel(i32 tap) const {
        return greater(lesser(tap, last_pixel), 0);
    }

    DEVICE float weight(i32 tap) const {
        const float x = fabsf(static_cast<float>(tap) - place) * narrowing;
        if (filter == Filter::Cubic) {
            return x <= 1 ? (1.25f * x - 2.25f) * x * x + 1 : ((3.75f - 0.75f * x) * x - 6) * x + 3;
        }
        return filter == Filter::Nearest ? 1.0f : fmaxf(1.0f - x, 0.0f);
    }
};

DEVICE void resample(const ResampleArgs& args) {
    const Position at = locate_item(args.shape);
    if (!begin_item(args.shape)) {
        return;
    }
    const Taps across(args, 0, at.i0, args.filter), down(args, 1, at.i1, args.filter);
    const Taps plane(args, 2, at.i2, Filter::Nearest), image(args, 3, at.i3, Filter::Nearest);
    float sum = 0.0f, total = 0.0f;
    for (i32 y = down.first; y < down.end; ++y) {
        for (i32 x = across.first; x < across.end; ++x) {
            const Position from = {across.pixel(x), down.pixel(y), plane.pixel(plane.first),
                                   image.pixel(image.first)};
            const float weight = across.weight(x) * down.weight(y);
            sum = weight == 0 ? sum : fmaf(load_element(args.input, from), weight, sum);
            total += weight;
        }
    }
    // Only a tent is cut off at the edges. The other filters' weights add up to one.
    store_element(args.output, at, args.filter == Filter::Tent && total > 0 ? sum / total : sum);
}
