"""Writes a GGUF with a real model's shapes and random weights, for timing with llama-bench.

The file is the same on every run. Its output means nothing. Needs numpy and gguf.
"""

import argparse
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFWriter
from numpy.typing import NDArray
from synth_writer import CONTEXT, TOKENIZER_HELP, Format, add_tokenizer, finish

HEADS = 32
HEAD_SIZE = 128

# The byte offset of a block's F16 scales, and values for them that keep the weights small and
# centred, so that activations stay finite. All other bytes of a block are random.
SCALES: dict[Format, tuple[int, list[float]]] = {
    Format.Q4_K: (0, [2e-5, 1.5e-4]),
    Format.Q6_K: (208, [4e-6]),
    Format.Q8_0: (0, [7e-5]),
}
# Embeddings must outweigh what the layers add to them, or all tokens would pick the same experts.
EMBEDDING_GAIN = 1000


@dataclass(frozen=True)
class Model:
    architecture: str
    width: int
    layers: int
    kv_heads: int
    feed_forward: int
    vocabulary: int
    base: Format = Format.Q4_K
    # As in Q4_K_M: the format of the output, and of attn_v and ffn_down in half of the layers.
    fine: Format = Format.Q6_K
    experts: int = 0
    experts_used: int = 0


LLAMA_8B = Model("llama", width=4096, layers=32, kv_heads=8, feed_forward=14336, vocabulary=128256)
MODELS = {
    "8b-q4km": LLAMA_8B,
    "8b-q8": replace(LLAMA_8B, base=Format.Q8_0, fine=Format.Q8_0),
    "30b-a3b-q4km": Model(
        "qwen3moe",
        width=2048,
        layers=48,
        kv_heads=4,
        feed_forward=768,
        vocabulary=151936,
        experts=128,
        experts_used=8,
    ),
}


class Weights:
    """Adds random tensors to a file."""

    def __init__(self, writer: GGUFWriter) -> None:
        self.writer = writer
        self.random = np.random.default_rng(0)
        # Like tensors share their data, so memory holds two layers and not the whole model.
        self.made: dict[tuple[Format, tuple[int, ...], int], NDArray[np.uint8]] = {}

    def quantized(self, name: str, kind: Format, *shape: int, gain: int = 1) -> None:
        key = (kind, shape, gain)
        if key not in self.made:
            self.made[key] = self.blocks(kind, math.prod(shape), gain).reshape(*shape[:-1], -1)
        self.writer.add_tensor(f"{name}.weight", self.made[key], raw_dtype=kind)

    def blocks(self, kind: Format, elements: int, gain: int) -> NDArray[np.uint8]:
        block_elements, block_bytes = GGML_QUANT_SIZES[kind]
        shape = (elements // block_elements, block_bytes)
        blocks = self.random.integers(0, 256, shape, dtype=np.uint8)
        offset, values = SCALES[kind]
        scales = (np.array(values) * gain).astype(np.float16).view(np.uint8)
        blocks[:, offset : offset + scales.size] = scales
        return blocks

    def norm(self, name: str, size: int) -> None:
        self.writer.add_tensor(f"{name}.weight", np.ones(size, np.float32))

    def router(self, name: str, *shape: int) -> None:
        values = self.random.normal(0, 0.02, shape).astype(np.float32)
        self.writer.add_tensor(f"{name}.weight", values)


def add_metadata(writer: GGUFWriter, model: Model) -> None:
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(model.width)
    writer.add_block_count(model.layers)
    writer.add_feed_forward_length(model.feed_forward)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(model.kv_heads)
    writer.add_key_length(HEAD_SIZE)
    writer.add_value_length(HEAD_SIZE)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(model.vocabulary)
    if model.experts:
        writer.add_expert_count(model.experts)
        writer.add_expert_used_count(model.experts_used)
        writer.add_expert_feed_forward_length(model.feed_forward)


def add_layer(weights: Weights, model: Model, index: int) -> None:
    layer = f"blk.{index}"
    base, mixed = model.base, model.fine if index % 2 else model.base
    width, hidden = model.width, model.feed_forward
    queries, keys = HEADS * HEAD_SIZE, model.kv_heads * HEAD_SIZE
    suffix, experts = ("_exps", [model.experts]) if model.experts else ("", [])

    weights.norm(f"{layer}.attn_norm", width)
    weights.norm(f"{layer}.ffn_norm", width)
    weights.quantized(f"{layer}.attn_q", base, queries, width)
    weights.quantized(f"{layer}.attn_k", base, keys, width)
    weights.quantized(f"{layer}.attn_v", mixed, keys, width)
    weights.quantized(f"{layer}.attn_output", base, width, queries)
    weights.quantized(f"{layer}.ffn_gate{suffix}", base, *experts, hidden, width)
    weights.quantized(f"{layer}.ffn_up{suffix}", base, *experts, hidden, width)
    weights.quantized(f"{layer}.ffn_down{suffix}", mixed, *experts, width, hidden)
    if model.experts:
        weights.norm(f"{layer}.attn_q_norm", HEAD_SIZE)
        weights.norm(f"{layer}.attn_k_norm", HEAD_SIZE)
        weights.router(f"{layer}.ffn_gate_inp", model.experts, width)


def write(model: Model, path: Path, has_tokenizer: bool) -> None:
    writer = GGUFWriter(path, model.architecture)
    add_metadata(writer, model)
    add_tokenizer(writer, model.vocabulary if has_tokenizer else None)

    weights = Weights(writer)
    weights.quantized("token_embd", model.base, model.vocabulary, model.width, gain=EMBEDDING_GAIN)
    weights.quantized("output", model.fine, model.vocabulary, model.width)
    weights.norm("output_norm", model.width)
    for index in range(model.layers):
        add_layer(weights, model, index)
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=str.lower, choices=MODELS, help="whose shapes to use")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("--tokenizer", action="store_true", help=TOKENIZER_HELP)
    args = parser.parse_args()
    try:
        write(MODELS[args.model], args.output, args.tokenizer)
    except OSError as error:
        parser.exit(1, f"cannot write {args.output}: {error}\n")


if __name__ == "__main__":
    main()
