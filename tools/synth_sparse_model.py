"""Writes a few layers of a model with sparse attention and random weights, for llama-bench.

It has DeepSeek-V4's architecture: in every other layer an indexer scores all earlier keys, and
TOP_K picks those that a token attends to. Needs numpy and gguf.
"""

import argparse
from pathlib import Path

import numpy as np
from gguf import GGUFWriter
from synth_model import EMBEDDING_GAIN, Weights
from synth_writer import CONTEXT, Format, finish

ARCHITECTURE = "deepseek4"
WIDTH, VOCABULARY = 4096, 32768
HEADS, HEAD_SIZE, QUERY_RANK = 64, 512, 1024
OUTPUT_GROUPS, OUTPUT_RANK = 8, 1024
INDEXER_HEADS, INDEXER_SIZE = 64, 128
EXPERTS, HIDDEN = 32, 2048
STREAMS = 4
# For each layer, the tokens that make one key. Only the finer layers have an indexer.
INDEXED = 4
RATIOS = [INDEXED, 128, INDEXED, 128]

INTEGERS = {
    "context_length": CONTEXT,
    "vocab_size": VOCABULARY,
    "embedding_length": WIDTH,
    "block_count": len(RATIOS),
    "attention.head_count": HEADS,
    "attention.head_count_kv": 1,
    "attention.key_length": HEAD_SIZE,
    "attention.value_length": HEAD_SIZE,
    "attention.q_lora_rank": QUERY_RANK,
    "attention.sliding_window": 128,
    "attention.output_group_count": OUTPUT_GROUPS,
    "attention.output_lora_rank": OUTPUT_RANK,
    "attention.indexer.head_count": INDEXER_HEADS,
    "attention.indexer.key_length": INDEXER_SIZE,
    "attention.indexer.top_k": 512,
    "rope.dimension_count": 64,
    "expert_count": EXPERTS,
    "expert_used_count": 6,
    "expert_shared_count": 1,
    "expert_feed_forward_length": HIDDEN,
    # The square root of softplus.
    "expert_gating_func": 4,
    "hash_layer_count": 0,
    "hyper_connection.count": STREAMS,
    "hyper_connection.sinkhorn_iterations": 20,
}
FLOATS = {
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.compress_rope_freq_base": 160000.0,
    "expert_weights_scale": 1.5,
    "swiglu_clamp_exp": 10.0,
    "hyper_connection.epsilon": 1e-6,
}


def add_metadata(writer: GGUFWriter) -> None:
    for key, count in INTEGERS.items():
        writer.add_uint32(f"{ARCHITECTURE}.{key}", count)
    for key, value in FLOATS.items():
        writer.add_float32(f"{ARCHITECTURE}.{key}", value)
    writer.add_array(f"{ARCHITECTURE}.attention.compress_ratios", RATIOS)
    writer.add_expert_weights_norm(True)
    writer.add_tokenizer_model("none")


def add_mixer(weights: Weights, name: str, outputs: int, scales: int) -> None:
    """What mixes the residual streams."""
    weights.router(f"{name}_fn", outputs, STREAMS * WIDTH)
    weights.router(f"{name}_base", outputs)
    weights.norm(f"{name}_scale", scales)


def add_compressor(weights: Weights, name: str, ratio: int, size: int) -> None:
    # The finer keys' windows overlap.
    outputs = 2 * size if ratio == INDEXED else size
    weights.quantized(f"{name}_kv", Format.Q8_0, outputs, WIDTH)
    weights.quantized(f"{name}_gate", Format.Q8_0, outputs, WIDTH)
    weights.router(f"{name}_ape", ratio, outputs)
    weights.norm(f"{name}_norm", size)


def add_attention(weights: Weights, layer: str, ratio: int) -> None:
    for name, size in [("", WIDTH), ("_q_a", QUERY_RANK), ("_kv_a", HEAD_SIZE)]:
        weights.norm(f"{layer}.attn{name}_norm", size)
    weights.router(f"{layer}.attn_sinks", HEADS)
    for name, outputs, inputs in [
        ("q_a", QUERY_RANK, WIDTH),
        ("q_b", HEADS * HEAD_SIZE, QUERY_RANK),
        ("kv", HEAD_SIZE, WIDTH),
        ("output_a", OUTPUT_GROUPS * OUTPUT_RANK, HEADS * HEAD_SIZE // OUTPUT_GROUPS),
        ("output_b", WIDTH, OUTPUT_GROUPS * OUTPUT_RANK),
    ]:
        weights.quantized(f"{layer}.attn_{name}", Format.Q8_0, outputs, inputs)
    add_compressor(weights, f"{layer}.attn_compressor", ratio, HEAD_SIZE)
    if ratio == INDEXED:
        add_compressor(weights, f"{layer}.indexer_compressor", ratio, INDEXER_SIZE)
        queries = INDEXER_HEADS * INDEXER_SIZE
        weights.quantized(f"{layer}.indexer.attn_q_b", Format.Q8_0, queries, QUERY_RANK)
        weights.quantized(f"{layer}.indexer.proj", Format.Q8_0, INDEXER_HEADS, WIDTH)


def add_experts(weights: Weights, layer: str) -> None:
    weights.norm(f"{layer}.ffn_norm", WIDTH)
    weights.router(f"{layer}.ffn_gate_inp", EXPERTS, WIDTH)
    weights.writer.add_tensor(f"{layer}.exp_probs_b.bias", np.zeros(EXPERTS, np.float32))
    for name, shape in [
        ("gate", (HIDDEN, WIDTH)),
        ("up", (HIDDEN, WIDTH)),
        ("down", (WIDTH, HIDDEN)),
    ]:
        weights.quantized(f"{layer}.ffn_{name}_exps", Format.Q4_K, EXPERTS, *shape)
        weights.quantized(f"{layer}.ffn_{name}_shexp", Format.Q8_0, *shape)


def write(path: Path) -> None:
    writer = GGUFWriter(path, ARCHITECTURE)
    add_metadata(writer)
    weights = Weights(writer)
    weights.quantized("token_embd", Format.Q4_K, VOCABULARY, WIDTH, gain=EMBEDDING_GAIN)
    weights.quantized("output", Format.Q6_K, VOCABULARY, WIDTH)
    weights.norm("output_norm", WIDTH)
    add_mixer(weights, "output_hc", STREAMS, 1)
    for index, ratio in enumerate(RATIOS):
        for half in ("attn", "ffn"):
            add_mixer(weights, f"blk.{index}.hc_{half}", (2 + STREAMS) * STREAMS, 3)
        add_attention(weights, f"blk.{index}", ratio)
        add_experts(weights, f"blk.{index}")
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the GGUF file to write, of 2.6 GB")
    output = parser.parse_args().output
    try:
        write(output)
    except OSError as error:
        parser.exit(1, f"cannot write {output}: {error}\n")


if __name__ == "__main__":
    main()
