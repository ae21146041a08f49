"""Writes a tiny random model and a LoRA adapter for it, for tests that compare with the CPU.

The text means nothing, but every weight has a say in it. xtask runs this.
"""

import argparse
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, GGUFType, GGUFWriter, Keys, TokenType, quantize
from numpy.typing import NDArray

# Another seed needs another prompt in harness/tiny.rs.
SEED = 0
WIDTH, HIDDEN, LAYERS, HEADS, WORDS, RANK = 128, 256, 4, 2, 765, 8
# The spread of the logits.
SHARPNESS = 3

SPECIAL = [("<unk>", TokenType.UNKNOWN), ("<s>", TokenType.CONTROL), ("</s>", TokenType.CONTROL)]
BYTES = [(f"<0x{byte:02X}>", TokenType.BYTE) for byte in range(256)]
TOKENS = SPECIAL + BYTES + [(f"\u2581w{word}", TokenType.NORMAL) for word in range(WORDS)]
# Outputs and inputs.
MATRICES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (WIDTH, WIDTH),
    "attn_v": (WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (HIDDEN, WIDTH),
    "ffn_up": (HIDDEN, WIDTH),
    "ffn_down": (WIDTH, HIDDEN),
}


def matrix(random: np.random.Generator, outputs: int, inputs: int) -> NDArray[np.float32]:
    """Keeps the size of what it multiplies."""
    return random.normal(0, inputs**-0.5, (outputs, inputs)).astype(np.float32)


def finish(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_model(path: Path, random: np.random.Generator) -> None:
    writer = GGUFWriter(path, "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in TOKENS])
    writer.add_token_types([kind for _, kind in TOKENS])
    writer.add_token_scores([0.0] * len(TOKENS))

    def add(name: str, values: NDArray[np.float32]) -> None:
        kind = GGMLQuantizationType.Q8_0
        writer.add_tensor(f"{name}.weight", quantize(values, kind), raw_dtype=kind)

    add("token_embd", matrix(random, len(TOKENS), WIDTH) * np.float32(WIDTH**0.5))
    output = matrix(random, len(TOKENS), WIDTH) * np.float32(SHARPNESS)
    # Only words are generated, so the text is valid and never ends.
    output[:-WORDS] = 0
    add("output", output)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    for layer in range(LAYERS):
        for name in ["attn_norm", "ffn_norm"]:
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, shape in MATRICES.items():
            add(f"blk.{layer}.{name}", matrix(random, *shape))
    finish(writer)


def write_adapter(path: Path, random: np.random.Generator) -> None:
    writer = GGUFWriter(path, "llama")
    writer.add_type(GGUFType.ADAPTER)
    writer.add_string(Keys.Adapter.TYPE, "lora")
    writer.add_float32(Keys.Adapter.LORA_ALPHA, RANK / 2)
    for layer in range(LAYERS):
        for name, (outputs, inputs) in MATRICES.items():
            for part, shape in [("a", (RANK, inputs)), ("b", (outputs, RANK))]:
                values = matrix(random, *shape).astype(np.float16)
                writer.add_tensor(f"blk.{layer}.{name}.weight.lora_{part}", values)
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write model.gguf and lora.gguf")
    folder = parser.parse_args().folder
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(SEED)
    write_model(folder / "model.gguf", random)
    write_adapter(folder / "lora.gguf", random)


if __name__ == "__main__":
    main()
