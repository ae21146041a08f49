"""A GGUF of random weights that keep a model's activations near an RMS of 1."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFWriter, TokenType, dequantize
from numpy.typing import NDArray

Format = GGMLQuantizationType
Value = bool | int | float | str | Sequence[int]

CONTEXT = 131072
# The byte offset of a block's F16 scale, where it is not first.
SCALE_OFFSETS = {Format.Q3_K: 108, Format.Q6_K: 208}
# The ratio of a block's minimum to its scale that centres the weights on zero.
MINIMUM_RATIOS = {Format.Q4_K: 7.5, Format.Q5_K: 15.5}
# What llama-quantize writes for rows that are no multiple of 256.
FALLBACKS = {Format.Q4_K: Format.Q5_0, Format.Q6_K: Format.Q8_0}
# The gain of what feeds the residual. The token then decides the routing, which stays spread.
QUIET = 0.1
TOKENIZER_HELP = "add a placeholder vocabulary, which llama-server needs"


class Writer:
    """Adds metadata and tensors to a file. In a shape, the length of a row comes last."""

    def __init__(self, path: Path, architecture: str) -> None:
        self.file = GGUFWriter(path, architecture)
        self.random = np.random.default_rng(0)
        # Like tensors share their data, so memory holds a few layers and not the whole model.
        self.made: dict[tuple[Format, tuple[int, ...], float], NDArray[np.uint8]] = {}

    def metadata(self, values: dict[str, Value]) -> None:
        """Adds keys under the architecture's prefix."""
        for name, value in values.items():
            key = f"{self.file.arch}.{name}"
            match value:
                case bool():
                    self.file.add_bool(key, value)
                case int():
                    self.file.add_uint32(key, value)
                case float():
                    self.file.add_float32(key, value)
                case str():
                    self.file.add_string(key, value)
                case _:
                    self.file.add_array(key, value)

    def blocks(self, kind: Format, count: int, scale: float) -> NDArray[np.uint8]:
        size = GGML_QUANT_SIZES[kind][1]
        words = self.random.bit_generator.random_raw(count * size // 8 + 1)
        blocks = words.view(np.uint8)[: count * size].reshape(count, size)
        if kind == Format.MXFP4:
            blocks[:, 0] = 127 + round(math.log2(scale))
            return blocks
        values = [scale, scale * MINIMUM_RATIOS[kind]] if kind in MINIMUM_RATIOS else [scale]
        scales = np.array(values, np.float16).view(np.uint8)
        offset = SCALE_OFFSETS.get(kind, 0)
        blocks[:, offset : offset + scales.size] = scales
        if kind in (Format.Q5_0, Format.Q8_0):
            # Their codes lean negative, which scales of either sign cancel.
            blocks[::2, 1] |= 0x80
        return blocks

    def matrix(self, name: str, kind: Format, *shape: int, gain: float = 1) -> None:
        """Weights whose product with a vector of RMS 1 has an RMS of about `gain`."""
        if shape[-1] % GGML_QUANT_SIZES[kind][0]:
            kind = FALLBACKS[kind]
        key = (kind, shape, gain)
        if key not in self.made:
            unit = dequantize(self.blocks(kind, 256, 1.0), kind).std()
            scale = max(gain / shape[-1] ** 0.5 / unit, 2.0**-22)
            count = math.prod(shape) // GGML_QUANT_SIZES[kind][0]
            self.made[key] = self.blocks(kind, count, scale).reshape(*shape[:-1], -1)
        self.file.add_tensor(f"{name}.weight", self.made[key], raw_dtype=kind)

    def normal(self, name: str, *shape: int, mean: float = 0, std: float = 0.02) -> None:
        self.file.add_tensor(name, self.random.normal(mean, std, shape).astype(np.float32))

    def constants(self, name: str, values: Sequence[float]) -> None:
        self.file.add_tensor(name, np.array(values, np.float32))

    def norm(self, name: str, *shape: int, mean: float = 1) -> None:
        self.normal(f"{name}.weight", *shape, mean=mean)


def add_tokenizer(writer: GGUFWriter, vocabulary: int | None) -> None:
    """A placeholder of that many tokens, or none. Any text encodes as bytes."""
    if vocabulary is None:
        writer.add_tokenizer_model("none")
        return
    tokens = {"<unk>": TokenType.UNKNOWN, "<s>": TokenType.CONTROL, "</s>": TokenType.CONTROL}
    tokens |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    tokens |= {f"\u2581{index:x}": TokenType.NORMAL for index in range(len(tokens), vocabulary)}
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens)[:vocabulary])
    writer.add_token_types([int(kind) for kind in tokens.values()][:vocabulary])


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
