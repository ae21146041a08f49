"""Writes a GGUF with the shapes and formats of a hybrid, latent-attention or low-bit model.

The weights are random, and the same on every run. The file serves for timing: its output means
nothing. Needs numpy and gguf.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gguf import LlamaFileType
from synth_architectures import (
    Request,
    dynamic_iq3,
    gemma,
    gpt_oss,
    latent,
    nemotron,
    qwen3,
    qwen35,
)
from synth_writer import TOKENIZER_HELP, Format, Writer, finish

# A model's name ends in one of these.
FILE_TYPES = {
    "q4km": LlamaFileType.MOSTLY_Q4_K_M,
    "q8": LlamaFileType.MOSTLY_Q8_0,
    "mxfp4": LlamaFileType.MOSTLY_MXFP4_MOE,
    "iq3": LlamaFileType.MOSTLY_IQ3_XXS,
}
MODELS: dict[str, Callable[[Request], Writer]] = {
    "qwen35-2b-q4km": partial(
        qwen35, layers=24, width=2048, heads=8, kv_heads=2, delta_heads=16, hidden=6144, output=None
    ),
    "qwen35-9b-q4km": partial(
        qwen35, layers=32, width=4096, heads=16, kv_heads=4, delta_heads=32, hidden=12288
    ),
    "qwen35-35b-a3b-q4km": partial(
        qwen35, layers=40, width=2048, heads=16, kv_heads=2, delta_heads=32, hidden=512, experts=256
    ),
    "qwen35-122b-a10b-q4km": partial(
        qwen35,
        layers=48,
        width=3072,
        heads=32,
        kv_heads=2,
        delta_heads=64,
        hidden=1024,
        experts=256,
    ),
    "gpt-oss-20b-mxfp4": gpt_oss,
    "gemma3-12b-q4km": partial(
        gemma, version=3, layers=48, width=3840, heads=16, global_kv_heads=8
    ),
    "gemma4-12b-q4km": partial(
        gemma, version=4, layers=48, width=3840, heads=16, global_kv_heads=1
    ),
    "gemma4-31b-q4km": partial(
        gemma, version=4, layers=60, width=5376, heads=32, global_kv_heads=4
    ),
    "glm47-flash-q4km": partial(
        latent,
        layers=47,
        width=2048,
        vocabulary=154880,
        heads=20,
        head_size=256,
        query_rank=768,
        dense_hidden=10240,
        hidden=1536,
    ),
    "gigachat3-10b-a1.8b-q4km": partial(
        latent,
        layers=26,
        width=1536,
        vocabulary=128256,
        heads=32,
        head_size=192,
        query_rank=0,
        dense_hidden=8960,
        hidden=1280,
    ),
    "nemotron-nano-q4km": partial(
        nemotron,
        pattern="M-M-M-MM-M-M-M*-M-M-M*-M-M-M-M*-M-M-M-M*-M-MM-M-M-M-M-M-",
        width=4480,
        heads=40,
        kv_heads=8,
        hidden=15680,
        ssm_heads=128,
        inner=10240,
    ),
    "nemotron3-nano-30b-a3b-q4km": partial(
        nemotron,
        pattern="MEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEM*EMEMEMEM*EMEMEMEME",
        width=2688,
        heads=32,
        kv_heads=2,
        hidden=1856,
        ssm_heads=64,
        inner=4096,
        experts=128,
    ),
    "qwen3-32b-iq3": partial(
        qwen3,
        layers=64,
        width=5120,
        hidden=25600,
        heads=64,
        embeddings=Format.Q3_K,
        output=Format.Q5_K,
        mix=dynamic_iq3,
    ),
    "qwen3-0.6b-q8": partial(
        qwen3,
        layers=28,
        width=1024,
        hidden=3072,
        heads=16,
        embeddings=Format.Q8_0,
        output=None,
        mix=lambda index, layers: [Format.Q8_0] * 7,
    ),
}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=str.lower, choices=MODELS, help="whose shapes to use")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    for name in ("layers", "experts", "vocab"):
        variable = f"SYNTH_{name.upper()}"
        parser.add_argument(
            f"--{name}",
            type=count,
            default=os.environ.get(variable) or None,
            help=f"replaces the real model's count (default: ${variable})",
        )
    parser.add_argument("--tokenizer", action="store_true", help=TOKENIZER_HELP)
    args = parser.parse_args()
    file_type = FILE_TYPES[args.model.rsplit("-", 1)[1]]
    request = Request(
        args.model, file_type, args.output, args.layers, args.experts, args.vocab, args.tokenizer
    )
    try:
        finish(MODELS[args.model](request).file)
    except OSError as error:
        parser.exit(1, f"cannot write {args.output}: {error}\n")


if __name__ == "__main__":
    main()
