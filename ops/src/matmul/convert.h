// Converts a tensor-core matmul's activations to 16 bits, or to TF32.
//
// Tensor cores sum over 16 values of k at a time, and each of four lanes supplies 4 of them. Any
// order of k gives the same matmul, so the activations are stored in the order in which lanes
// decode weights. In step s of group g, lane t holds the weights at
//
//     k = chunk + t * 16 * Groups + g * 16 + s * 4 + (0 to 3)
//
// where a chunk has 4 groups if the weights are quantized, else 1. Scratch is laid out as the
// tensor cores read it, so a tile arrives in shared memory by a plain copy:
//
//     [token tile][group][token][128 bytes]
//
// The 16-byte piece 2s + h of a token holds the four lanes' weights 2h and 2h + 1 of step s, and is
// stored at position (2s + h) ^ (token % 8), which spreads a column of pieces over all banks.
//
// With `Alternates` the halves h of a step are weights 0 and 2, and 1 and 3, as in gained_span.h.
//
// In TF32 a group is 32 values of k. Lane t holds those from 8t, and piece i has value i of each
// lane.
#pragma once

#include "matmul/token_source.h"
#include "operand_types.h"

DEVICE u32 block_max(u32 value) {
    u32* const exchange = reinterpret_cast<u32*>(shared_memory());
    value = warp_max(value);
    if (lane_index() == 0) {
        exchange[warp_index()] = value;
    }
    block_barrier();
    return warp_max(lane_index() < warp_count() ? exchange[lane_index()] : 0);
}

// What a token is multiplied by before it is converted, and what undoes that.
struct Scaling {
    float factor;
    float inverse;

    // FP16 lacks the range of real activations, so a power of two brings the largest magnitude to
    // [2^14, 2^15). The bounds keep the factor and its inverse normal numbers.
    static DEVICE Scaling for_half(u32 largest_bits) {
        const u32 exponent = lesser(greater(largest_bits >> 23, 15u), 254u);
        return {bits_float((254 + 14 - exponent) << 23), bits_float((exponent - 14) << 23)};
    }

    // BF16 has the range, but few digits. Making the largest magnitude a power of two keeps it
    // exact, as 8-bit blocks do, and no other value errs by more than it would in those.
    static DEVICE Scaling for_bf16(u32 largest_bits) {
        const float mantissa = bits_float((largest_bits & 0x7fffff) | float_bits(1.0f));
        return {fast_divide(1.0f, mantissa), mantissa};
    }
};

// Word `index` of a run of four values.
template <ElementFormat Operands, bool Alternates>
DEVICE u32 convert_word(const Vector<float, 4>& run, u32 index, float factor) {
    if constexpr (Operands == ElementFormat::F32) {
        return round_to_tf32(run.at[index]);
    } else {
        const float first = run.at[Alternates ? index : 2 * index] * factor;
        const float second = run.at[Alternates ? index + 2 : 2 * index + 1] * factor;
        return Operands == ElementFormat::BF16
                   ? BF16::convert(first) | u32{BF16::convert(second)} << 16
                   : pack_halves(first, second);
    }
}

// A thread's step is a run of four values for each of the four lanes.
template <int Groups, int ChunkGroups, ElementFormat Operands, bool Alternates, typename Reader>
DEVICE void convert_token(const TensorCoreArgs& args, const TokenSource& token, Reader reader) {
    constexpr u32 step_pieces = Operands == ElementFormat::F32 ? 4 : 2;
    constexpr u32 line_steps = 8 / step_pieces;
    constexpr u32 lane_steps = line_steps * Groups;
    const u32 steps = args.chunks * ChunkGroups * line_steps;
    const auto load = [&](u32 step) {
        ActivationRuns values = {};
        if (step < steps) {
            const u32 k = step / lane_steps * (16 * lane_steps) + step % lane_steps * 4;
            values = reader.load(args.matmul, token.activations, k, 4 * lane_steps);
        }
        return values;
    };

    // Most tokens fit the block's registers, and are read once.
    ActivationRuns values = load(thread_index());
    Scaling scaling = {1.0f, 1.0f};
    if constexpr (Operands != ElementFormat::F32 || Reader::needs_barrier) {
        u32 largest = values.largest_bits();
        for (u32 step = thread_index() + thread_count(); step < steps; step += thread_count()) {
            largest = greater(largest, load(step).largest_bits());
        }
        reader.finish_reading();
        largest = block_max(largest);
        if constexpr (Operands != ElementFormat::F32) {
            scaling = Operands == ElementFormat::BF16 ? Scaling::for_bf16(largest)
                                                      : Scaling::for_half(largest);
        }
    }

    const u32 odd = lane_index() % 2;
    for (u32 step = thread_index(); step - lane_index() < steps;
         values = load(step += thread_count())) {
        const float factor = scaling.factor;
        // Neighbours trade every other piece, so that together they store 32 bytes at a time. The
        // cache takes twice as long over halves.
        Vector<u32, 4> converted[step_pieces];
#pragma unroll
        for (u32 i = 0; i < 2 * step_pieces; ++i) {
            const u32 first = i / 4 * 2;
            const Vector<float, 4>& run = values.runs[i % 4];
            const u32 words[2] = {convert_word<Operands, Alternates>(run, first, factor),
                                  convert_word<Operands, Alternates>(run, first + 1, factor)};
            const u32 traded = shuffle_xor(odd ? words[0] : words[1], 1);
            converted[first].at[i % 4] = odd ? traded : words[0];
            converted[first + 1].at[i % 4] = odd ? words[1] : traded;
        }
        if (step >= steps) {
            continue;
        }
        token.for_lines([&](const TokenLine& own) {
            const u64 group = u64{own.tile} * (steps / line_steps) + step / line_steps;
            auto* const pieces = global<Vector<u32, 4>>(
                args.converted + (group * args.tile_tokens + own.line) * GROUP_LINE_BYTES);
#pragma unroll
            for (u32 i = 0; i < step_pieces; ++i) {
                const u32 owner = (step - odd + i % 2) % line_steps;
                pieces[(owner * step_pieces + i / 2 * 2 + odd) ^ own.line % 8] =
                    own.is_skipped ? Vector<u32, 4>{} : converted[i];
            }
        });
    }
    token.write_records(scaling.inverse * reader.factor());
}

// `Element` is the format of the operands.
template <int Groups, int ChunkGroups, typename Element, bool Alternates = false>
DEVICE void convert_activations(const TensorCoreArgs& args) {
    with_token_source(args, [&](const TokenSource& token) {
        convert_token<Groups, ChunkGroups, OPERANDS<Element>, Alternates>(args, token,
                                                                          PlainReader{});
    });
}
