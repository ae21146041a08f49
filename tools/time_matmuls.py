"""Times every matmul of some models on two devices, and prints a line for each number of tokens.

The method is that of `ggml-rs bench`, but no result is checked and all cases share their memory,
so a thousand take seconds. The plugin delegates nothing. Only the models' headers are read. Needs
numpy and gguf.
"""

import argparse
import ctypes
import os
import statistics
import time
from collections.abc import Iterator, Sequence
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader

Format = GGMLQuantizationType

# Inputs rotate over this much memory, in at most so many copies of the op.
ROTATION_BYTES = 200_000_000
MOST_COPIES = 32
POOL_BYTES = 2 << 30
PATTERN_BYTES = 17 << 20
WEIGHTS_USAGE = 1
# Above this, a prompt asks for only some tokens' logits.
MOST_LOGITS = 512

POINTER = c_void_p
SIGNATURES: dict[str, Sequence[Any]] = {
    "ggml_backend_load_all_from_path": [None, c_char_p],
    "ggml_backend_init_by_name": [POINTER, c_char_p, c_char_p],
    "ggml_backend_alloc_buffer": [POINTER, POINTER, c_size_t],
    "ggml_backend_buffer_set_usage": [None, POINTER, c_int],
    "ggml_backend_buffer_get_base": [POINTER, POINTER],
    "ggml_backend_tensor_alloc": [c_int, POINTER, POINTER, POINTER],
    "ggml_backend_tensor_set": [None, POINTER, POINTER, c_size_t, c_size_t],
    "ggml_backend_graph_compute": [c_int, POINTER, POINTER],
    "ggml_free": [None, POINTER],
    "ggml_nbytes": [c_size_t, POINTER],
    "ggml_new_tensor_3d": [POINTER, POINTER, c_int, c_int64, c_int64, c_int64],
    "ggml_mul_mat": [POINTER, POINTER, POINTER, POINTER],
    "ggml_mul_mat_id": [POINTER, POINTER, POINTER, POINTER, POINTER],
    "ggml_new_graph": [POINTER, POINTER],
    "ggml_build_forward_expand": [None, POINTER, POINTER],
}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", POINTER), ("no_alloc", ctypes.c_bool))


@dataclass(frozen=True, order=True)
class Product:
    format: Format
    depth: int
    rows: int
    used: int = 0
    experts: int = 0

    def case(self, tokens: int) -> str:
        """Its name in `ggml-rs bench`."""
        sizes = f"{self.format.name}:{self.depth}x{self.rows}:{tokens}"
        return f"mul_mat_id:{sizes}:{self.used}/{self.experts}" if self.used else f"mul_mat:{sizes}"

    def weight_bytes(self) -> int:
        elements, size = GGML_QUANT_SIZES[self.format]
        return self.depth // elements * size * self.rows * max(self.experts, 1)


def products(model: Path) -> Iterator[tuple[Product, bool]]:
    """Each with whether it gives the logits."""
    reader = GGUFReader(model)
    counts = (it.contents() for key, it in reader.fields.items() if key.endswith("used_count"))
    used = next(counts, 0)
    is_tied = all(tensor.name != "output.weight" for tensor in reader.tensors)
    for tensor in reader.tensors:
        sizes = [int(size) for size in tensor.shape]
        is_last = tensor.name == ("token_embd.weight" if is_tied else "output.weight")
        is_layer = tensor.name.startswith("blk.") and tensor.name.endswith(".weight")
        if is_layer and "_exps" in tensor.name:
            yield Product(tensor.tensor_type, sizes[0], sizes[1], used, sizes[2]), False
        elif is_last or (is_layer and len(sizes) == 2 and min(sizes) >= 16):
            yield Product(tensor.tensor_type, *sizes), is_last


def load_ggml(host: Path) -> ctypes.CDLL:
    ggml = ctypes.CDLL(str(host / "libggml.so"), ctypes.RTLD_GLOBAL)
    for name, (result, *arguments) in {**SIGNATURES, "ggml_init": [POINTER, InitParams]}.items():
        function = getattr(ggml, name)
        function.restype, function.argtypes = result, arguments
    ggml.ggml_backend_load_all_from_path(bytes(host))
    return ggml


class Pool:
    """Memory of a device that repeats a pattern, and from which a graph's tensors are cut."""

    def __init__(self, device: "Device", pattern: np.ndarray[Any, Any], size: int) -> None:
        self.ggml, self.used = device.ggml, 0
        self.buffer = self.ggml.ggml_backend_alloc_buffer(device.backend, size)
        self.base = self.ggml.ggml_backend_buffer_get_base(self.buffer)
        context = self.ggml.ggml_init(InitParams(1 << 20, None, True))
        whole = self.place(self.ggml.ggml_new_tensor_3d(context, Format.I8, size, 1, 1))
        for offset in range(0, size - pattern.nbytes + 1, pattern.nbytes):
            self.ggml.ggml_backend_tensor_set(whole, pattern.ctypes.data, offset, pattern.nbytes)
        self.ggml.ggml_free(context)

    def place(self, tensor: int) -> int:
        self.ggml.ggml_backend_tensor_alloc(self.buffer, tensor, self.base + self.used)
        # Stock pads rows, and MXFP4's pattern repeats after 17 bytes.
        self.used += (self.ggml.ggml_nbytes(tensor) // (17 * 256) + 2) * 17 * 256
        return tensor


class Device:
    def __init__(self, ggml: ctypes.CDLL, name: str) -> None:
        self.ggml, self.backend = ggml, ggml.ggml_backend_init_by_name(name.encode(), None)
        if not self.backend:
            raise SystemExit(f"there is no device {name}")
        self.random = np.random.default_rng(0)
        # Every format's scales are then small and finite.
        blocks = self.random.integers(0, 256, PATTERN_BYTES, np.uint8)
        short_blocks = blocks.copy()
        blocks[1::2] = blocks[1::2] & 0x8F | 0x10
        short_blocks[::17] = 120
        self.weights, self.mxfp4 = (Pool(self, it, POOL_BYTES) for it in (blocks, short_blocks))
        normal = self.random.standard_normal(PATTERN_BYTES // 4, np.float32)
        self.inputs, self.outputs = (Pool(self, normal, POOL_BYTES) for _ in range(2))
        self.routes = Pool(self, blocks, 2 * PATTERN_BYTES)
        for pool in (self.weights, self.mxfp4):
            ggml.ggml_backend_buffer_set_usage(pool.buffer, WEIGHTS_USAGE)
        self.context, self.graph, self.copies = None, None, 0

    def prepare(self, product: Product, tokens: int) -> None:
        self.ggml.ggml_free(self.context)
        self.context = self.ggml.ggml_init(InitParams(1 << 20, None, True))
        self.graph = self.ggml.ggml_new_graph(self.context)
        for pool in (self.weights, self.mxfp4, self.inputs, self.outputs, self.routes):
            pool.used = 0
        lines = tokens * max(product.used, 1)
        share = min(lines / product.experts, 1) if product.used else 1
        moved = share * product.weight_bytes() + 4 * lines * (product.depth + product.rows)
        room = POOL_BYTES // (product.weight_bytes() + PATTERN_BYTES)
        self.copies = min(int(ROTATION_BYTES / moved) + 1, MOST_COPIES, room)
        for _ in range(self.copies):
            result = self.outputs.place(self.multiply(product, tokens))
            self.ggml.ggml_build_forward_expand(self.graph, result)

    def multiply(self, product: Product, tokens: int) -> int:
        def tensor(pool: Pool, kind: Format, *shape: int) -> int:
            return pool.place(self.ggml.ggml_new_tensor_3d(self.context, kind, *shape))

        pool = self.mxfp4 if product.format == Format.MXFP4 else self.weights
        weights = tensor(pool, product.format, product.depth, product.rows, max(product.experts, 1))
        if not product.used:
            values = tensor(self.inputs, Format.F32, product.depth, tokens, 1)
            return int(self.ggml.ggml_mul_mat(self.context, weights, values))
        values = tensor(self.inputs, Format.F32, product.depth, 1, tokens)
        routes = tensor(self.routes, Format.I32, product.used, tokens, 1)
        order = np.random.default_rng(self.routes.used).random((tokens, product.experts)).argsort()
        chosen = np.ascontiguousarray(order[:, : product.used], np.int32)
        self.ggml.ggml_backend_tensor_set(routes, chosen.ctypes.data, 0, chosen.nbytes)
        return int(self.ggml.ggml_mul_mat_id(self.context, weights, values, routes))

    def run(self) -> float:
        """Microseconds for one copy."""
        start = time.perf_counter()
        if self.ggml.ggml_backend_graph_compute(self.backend, self.graph) != 0:
            raise RuntimeError("the device did not compute the graph")
        return (time.perf_counter() - start) * 1e6 / self.copies


def medians(devices: Sequence[Device], runs: int = 5) -> list[float]:
    """The devices take turns. Both record a graph in the runs that are left out."""
    times = [[device.run() for device in devices] for _ in range(3 + runs)]
    return [statistics.median(own) for own in zip(*times[3:], strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--host", type=Path, required=True, help="the folder with libggml.so")
    parser.add_argument("--devices", nargs=2, default=["RS-CUDA0", "CUDA0"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[1 << n for n in range(13)])
    args = parser.parse_args()
    matmuls = sorted({it for model in args.models for it in products(model)})
    cases = [
        (product, tokens)
        for product, is_last in matmuls
        for tokens in args.tokens
        if tokens <= MOST_LOGITS or not is_last
    ]
    if not cases:
        raise SystemExit("these models have no matmul to time")
    os.environ["GGML_RS_DELEGATE"] = "never"
    ggml = load_ggml(args.host)
    devices = [Device(ggml, name) for name in args.devices]
    for product, tokens in cases:
        for device in devices:
            device.prepare(product, tokens)
        ours, other = medians(devices)
        print(f"{product.case(tokens)}\t{ours:.1f}\t{other:.1f}\t{other / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
