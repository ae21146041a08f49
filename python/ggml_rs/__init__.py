"""Runs llama-cpp-python's models on the GPU through the ggml-rs plugin.

import ggml_rs
import llama_cpp

ggml_rs.enable()
model = llama_cpp.Llama("model.gguf")
"""

import ctypes
import importlib
import os
import subprocess
import threading
from pathlib import Path
from types import ModuleType

from ggml_rs._files import COMMAND, plugins

__all__ = ["UnavailableError", "enable", "plugins"]

_lock = threading.Lock()
_devices: list[str] = []


class UnavailableError(RuntimeError):
    """The plugin cannot run models here. The message says why, and what to do."""


def enable() -> list[str]:
    """Loads the plugin into llama-cpp-python, and returns its devices, such as ``["RS-CUDA0"]``.

    Models that are loaded afterwards use those devices. The default of ``Llama``'s
    ``n_gpu_layers`` becomes -1, all layers; a value that you pass stands. Calling it again does
    nothing more.

    Raises:
        UnavailableError: if llama-cpp-python is missing or unsupported, or there is no usable GPU.
            Models then run as they would without the plugin.
    """
    with _lock:
        if not _devices:
            llama_cpp = _import_llama_cpp()
            _devices.extend(_load_into(llama_cpp))
            llama_cpp.Llama.__init__.__kwdefaults__["n_gpu_layers"] = -1
        return list(_devices)


def _import_llama_cpp() -> ModuleType:
    try:
        return importlib.import_module("llama_cpp")
    # It raises the last two when its own library does not load.
    except (ImportError, OSError, RuntimeError) as error:
        raise UnavailableError(
            f"llama-cpp-python does not import ({error}); run `pip install llama-cpp-python`"
        ) from error


def _load_into(llama_cpp: ModuleType) -> list[str]:
    # First, since llama.cpp loads its own backends only while it has none.
    llama_cpp.llama_backend_init()
    library = Path(llama_cpp.llama_cpp._lib._name)
    # A handle of our own, so that our signatures do not replace the package's.
    ggml = ctypes.CDLL(str(library))
    if hasattr(ggml, "ggml_backend_load"):
        for plugin in plugins():
            if devices := _load(ggml, plugin):
                return devices
    raise UnavailableError(
        f"ggml-rs has no device for llama-cpp-python {llama_cpp.__version__}:\n"
        + _diagnose(library.parent)
    )


def _load(ggml: ctypes.CDLL, plugin: Path) -> list[str]:
    pointer, size, text = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p
    load = ctypes.CFUNCTYPE(pointer, text)(("ggml_backend_load", ggml))
    count = ctypes.CFUNCTYPE(size, pointer)(("ggml_backend_reg_dev_count", ggml))
    get = ctypes.CFUNCTYPE(pointer, pointer, size)(("ggml_backend_reg_dev_get", ggml))
    name = ctypes.CFUNCTYPE(text, pointer)(("ggml_backend_dev_name", ggml))

    registry = load(os.fsencode(plugin))
    indices = range(count(registry) if registry else 0)
    return [name(get(registry, index)).decode() for index in indices]


def _diagnose(host: Path) -> str:
    """The plugin's own line goes to standard error, which a notebook does not show."""
    environment = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    doctor = subprocess.run(
        [COMMAND, "doctor", "--host", host],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    return doctor.stdout.strip()
