// The convolution of each channel with its own past. The input runs along the tokens and the output
// along the channels, so a block turns a tile of both in shared memory.
#pragma once

#include "common/functions.h"
#include "common/singles.h"
#include "recurrent/args.h"

DEVICE void causal_conv(const CausalConvArgs& args) {
    pdl_launch_dependents();
    const u32 tile_channels = 1u << args.channel_bits, rest = block_index() / args.channel_tiles;
    const u32 first_channel = block_index() % args.channel_tiles * tile_channels;
    const u32 first_token = rest % args.token_tiles * args.tile_tokens;
    const u32 sequence = rest / args.token_tiles;
    const u32 channels = lesser(tile_channels, args.channels - first_channel);
    const u32 tokens = lesser(args.tile_tokens, args.tokens - first_token);
    const u32 inputs = tokens + args.tap_count - 1;
    float* const tile = reinterpret_cast<float*>(shared_memory());
    pdl_wait();

#pragma unroll 4
    for (u32 i = thread_index(); i < channels * args.pitch.length; i += thread_count()) {
        const u32 channel = first_channel + quotient(i, args.pitch), at = modulo(i, args.pitch);
        const u64 address = at < inputs
                                ? address_at(args.input, {first_token + at, channel, sequence, 0})
                                : address_at(args.taps, {at - inputs, channel, 0, 0});
        tile[i] = at < inputs + args.tap_count ? *global<const float>(address) : 0.0f;
    }
    block_barrier();

    const u32 own = thread_index() & (tile_channels - 1), channel = first_channel + own;
    if (own >= channels) {
        return;
    }
    const float* const line = tile + own * args.pitch.length;
    const float bias = args.bias == 0 ? 0.0f : global<const float>(args.bias)[channel];
    const u32 step = thread_count() >> args.channel_bits;
    for (u32 token = thread_index() >> args.channel_bits; token < tokens; token += step) {
        float sum = bias;
        for (u32 tap = 0; tap < args.tap_count; ++tap) {
            sum = fmaf(line[inputs + tap], line[token + tap], sum);
        }
        single_at(args.output, {channel, first_token + token, sequence, 0}) =
            args.has_silu ? sum * sigmoid(sum) : sum;
    }
}
