"""The compiled files in the wheel, which lie as they do under an install prefix."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

COMMAND = _PACKAGE / "bin" / "ggml-rs"


def plugins() -> list[Path]:
    """The installed plugins, in order of preference: CUDA, HIP, SYCL.

    Any of them can be given to another ggml program as ``GGML_BACKEND_PATH``.
    """
    return sorted((_PACKAGE / "lib").glob("libggml-rs-*.so"))
