"""Downloads a Whisper model of Hugging Face's, and writes it for whisper.cpp. xtask runs this.

The format is the one that `whisper_model_load` reads in whisper.cpp, which is under the MIT licence:
a header, the mel filters, the vocabulary, and then tensors under the names of OpenAI's checkpoints.
"""

import argparse
import json
import struct
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

MAGIC = b"lmgg"
F32, F16 = 0, 1
FILES = ["config.json", "model.safetensors", "preprocessor_config.json", "vocab.json"]
HEADER = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]
# Applied in this order.
RENAMES = [
    ("model.", ""),
    ("layers.", "blocks."),
    ("final_layer_norm", "mlp_ln"),
    ("attn_layer_norm", "attn_ln"),
    ("encoder.layer_norm", "encoder.ln_post"),
    ("decoder.layer_norm", "decoder.ln"),
    ("self_attn", "attn"),
    ("encoder_attn", "cross_attn"),
    ("q_proj", "query"),
    ("k_proj", "key"),
    ("v_proj", "value"),
    ("out_proj", "out"),
    ("fc1", "mlp.0"),
    ("fc2", "mlp.2"),
    ("embed_positions.weight", "positional_embedding"),
    ("embed_tokens", "token_embedding"),
]


def write_integers(file: BinaryIO, *values: int) -> None:
    file.write(struct.pack(f"<{len(values)}i", *values))


def write_vocabulary(file: BinaryIO, ids: dict[str, int]) -> None:
    # GPT-2's tokens spell a byte that is not visible in Latin-1 with a character from 256 on.
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    to_latin_1 = dict(enumerate(hidden, start=256))
    write_integers(file, len(ids))
    for token in sorted(ids, key=ids.__getitem__):
        text = token.translate(to_latin_1).encode("latin-1")
        write_integers(file, len(text))
        file.write(text)


def write_tensor(file: BinaryIO, name: str, values: NDArray[Any]) -> None:
    for old, new in RENAMES:
        name = name.replace(old, new)
    is_half = name.endswith(".weight") and values.ndim > 1
    if ".conv" in name and name.endswith(".bias"):
        values = values[:, np.newaxis]
    write_integers(file, values.ndim, len(name), F16 if is_half else F32, *reversed(values.shape))
    file.write(name.encode() + values.astype("<f2" if is_half else "<f4").tobytes())


def convert(folder: Path, file: BinaryIO) -> None:
    config, preprocessor, ids = (
        json.loads((folder / name).read_bytes()) for name in FILES if name.endswith(".json")
    )
    file.write(MAGIC)
    write_integers(file, *(config[key] for key in HEADER), F16)
    filters = np.array(preprocessor["mel_filters"], "<f4")
    write_integers(file, *filters.shape)
    file.write(filters.tobytes())
    write_vocabulary(file, ids)
    for name, values in load_file(folder / "model.safetensors").items():
        write_tensor(file, name, values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as openai/whisper-tiny")
    parser.add_argument("--revision", required=True)
    parser.add_argument("--downloads", type=Path, required=True, help="where to keep downloads")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    snapshot_download(
        args.model, revision=args.revision, allow_patterns=FILES, local_dir=args.downloads
    )
    with args.output.open("wb") as file:
        convert(args.downloads, file)


if __name__ == "__main__":
    main()
