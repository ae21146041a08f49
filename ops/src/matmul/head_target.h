// What `prepare_heads` would do with a pair of results, where RoPE turns neighbours and no norm of
// the whole head comes first.
#pragma once

#include "formats/floats.h"
#include "matmul/head_target_args.h"
#include "matmul/operands.h"
#include "rope/rope.h"

// Its loads are under way until `store`.
struct HeadPair {
    float frequency = 0.0f;
    PairPlace place = {};
    u32 cell = 0;

    HeadPair() = default;

    DEVICE HeadPair(const HeadTargetArgs& target, const RotationArgs& rope, u32 pair, u32 token)
        : cell(token) {
        if (const u32 turned = among_turned(target, rope, pair); turned < rope.dimensions / 2) {
            const PairRate rate = rate_of(rope, token, turned);
            frequency = rate.frequency;
            place = load_place(rope, rate, turned);
        }
        if (target.index != 0) {
            cell = *global<const u32>(target.index + token * target.index_bytes);
        }
    }

    DEVICE void store(const HeadTargetArgs& target, const RotationArgs& rope, u32 pair, u32 token,
                      Pair values) const {
        // The low word has brought the high one near.
        const u32 high =
            target.index_bytes == 8 ? *global<const u32>(target.index + 8 * token + 4) : 0;
        if (cell >= target.cells || high != 0) {
            return;
        }
        values = {values.at[0] * target.factor, values.at[1] * target.factor};
        if (among_turned(target, rope, pair) < rope.dimensions / 2) {
            turn(rotation_of(rope, {0, frequency}, place), values.at[0], values.at[1]);
        }
        const u64 row = target.address + cell * target.cell_stride;
        const auto format = static_cast<ElementFormat>(target.format);
        if (format == ElementFormat::F32) {
            global<Pair>(row)[pair] = values;
        } else if (format == ElementFormat::F16) {
            global<u32>(row)[pair] = pack_halves(values.at[0], values.at[1]);
        } else {
            global<u32>(row)[pair] = BF16::convert(values.at[0]) | u32{BF16::convert(values.at[1])}
                                                                       << 16;
        }
    }

  private:
    // A pair's place among those of its head that turn. Any other's lies past them all.
    static DEVICE u32 among_turned(const HeadTargetArgs& target, const RotationArgs& rope,
                                   u32 pair) {
        return target.turns ? modulo(pair, target.head_pairs) - rope.offset / 2 : ~0u;
    }
};
