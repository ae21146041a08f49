"""Writes a tiny RWKV model with random F32 weights, which llama.cpp's `test-llama-archs` cannot.

Its channels forget within anything from a token to a thousand, so an error in the state lasts.
"""

import argparse
from pathlib import Path

import numpy as np
from gguf import GGUFWriter

WIDTH, HIDDEN, HEAD, RANK, LAYERS, VOCABULARY = 128, 256, 64, 16, 2, 256
HEADS = WIDTH // HEAD


class Tensors:
    """Adds those whose names start with a prefix. In a shape, the length of a row comes last."""

    def __init__(self, writer: GGUFWriter, random: np.random.Generator, prefix: str) -> None:
        self.writer, self.random, self.prefix = writer, random, prefix

    def uniform(self, name: str, low: float, high: float, *shape: int) -> None:
        values = self.random.uniform(low, high, shape).astype(np.float32)
        self.writer.add_tensor(self.prefix + name, values)

    def matrix(self, name: str, *shape: int, gain: float = 1) -> None:
        bound = gain * (3 / shape[-1]) ** 0.5
        self.uniform(f"{name}.weight", -bound, bound, *shape)

    def low_rank(self, name: str) -> None:
        self.matrix(f"{name}1", RANK, WIDTH)
        self.matrix(f"{name}2", WIDTH, RANK)

    def norm(self, name: str, is_biased: bool = True) -> None:
        self.uniform(f"{name}.weight", 0.8, 1.2, WIDTH)
        if is_biased:
            self.uniform(f"{name}.bias", -0.1, 0.1, WIDTH)

    def blend(self, name: str, *count: int) -> None:
        """Each channel's share of the token before."""
        self.uniform(f"{name}.weight", 0, 1, *count, 1, 1, WIDTH)


def time_mix_6(layer: Tensors) -> None:
    layer.blend("time_mix_lerp_x")
    layer.blend("time_mix_lerp_fused", 5)
    layer.matrix("time_mix_w1", 5 * RANK, WIDTH)
    layer.matrix("time_mix_w2", 5, WIDTH, RANK, gain=0.1)
    layer.uniform("time_mix_decay.weight", -7, 0, WIDTH)
    layer.low_rank("time_mix_decay_w")
    layer.matrix("time_mix_gate", WIDTH, WIDTH)


def channel_mix(layer: Tensors) -> None:
    layer.norm("attn_norm_2")
    layer.blend("channel_mix_lerp_k")
    layer.matrix("channel_mix_key", HIDDEN, WIDTH)
    layer.matrix("channel_mix_value", WIDTH, HIDDEN)


def rwkv6(layer: Tensors) -> None:
    time_mix_6(layer)
    layer.uniform("time_mix_first.weight", -1, 1, HEADS, HEAD)
    layer.norm("time_mix_ln")
    channel_mix(layer)
    layer.blend("channel_mix_lerp_r")
    layer.matrix("channel_mix_receptance", WIDTH, WIDTH)


def rwkv6qwen2(layer: Tensors) -> None:
    """With no `time_mix_first`, llama.cpp takes gated linear attention."""
    time_mix_6(layer)
    layer.norm("ffn_norm", is_biased=False)
    layer.matrix("ffn_gate", HIDDEN, WIDTH)
    layer.matrix("ffn_up", HIDDEN, WIDTH)
    layer.matrix("ffn_down", WIDTH, HIDDEN)


def rwkv7(layer: Tensors) -> None:
    layer.blend("time_mix_lerp_fused", 6)
    for name in "wavg":
        layer.low_rank(f"time_mix_{name}")
    layer.uniform("time_mix_w0.weight", -7, 1, WIDTH)
    for name in ["a0", "v0", "k_k", "k_a", "r_k"]:
        layer.uniform(f"time_mix_{name}.weight", 0, 1, WIDTH)
    layer.norm("time_mix_ln")
    channel_mix(layer)


ARCHITECTURES = {mix.__name__: mix for mix in [rwkv6, rwkv6qwen2, rwkv7]}


def write(architecture: str, path: Path) -> None:
    writer, random = GGUFWriter(path, architecture), np.random.default_rng(0)
    is_qwen = architecture == "rwkv6qwen2"
    counts = {
        "context_length": 4096,
        "embedding_length": WIDTH,
        "feed_forward_length": HIDDEN,
        "block_count": LAYERS,
        "vocab_size": VOCABULARY,
        "attention.head_count": 0,
        "wkv.head_size": HEAD,
        "token_shift_count": 1 if is_qwen else 2,
        "time_mix_extra_dim": RANK,
        "time_decay_extra_dim": RANK,
    }
    for name in ["decay", "iclr", "value_residual_mix", "gate"]:
        counts[f"attention.{name}_lora_rank"] = RANK
    for name, count in counts.items():
        writer.add_uint32(f"{architecture}.{name}", count)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")

    trunk = Tensors(writer, random, "")
    trunk.matrix("token_embd", VOCABULARY, WIDTH, gain=WIDTH**0.5)
    trunk.matrix("output", VOCABULARY, WIDTH)
    trunk.norm("output_norm", is_biased=not is_qwen)
    if not is_qwen:
        trunk.norm("token_embd_norm")
    for index in range(LAYERS):
        layer = Tensors(writer, random, f"blk.{index}.")
        layer.norm("attn_norm", is_biased=not is_qwen)
        for name in ["key", "value", "receptance", "output"]:
            layer.matrix(f"time_mix_{name}", WIDTH, WIDTH)
        ARCHITECTURES[architecture](layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=ARCHITECTURES)
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    args = parser.parse_args()
    write(args.architecture, args.output)


if __name__ == "__main__":
    main()
