"""The ``ggml-rs`` command, and ``python -m ggml_rs``."""

import os
import signal
import sys
from typing import NoReturn

from ggml_rs._files import COMMAND


def main() -> NoReturn:
    """Becomes the compiled program, so that its exit status and signals are the caller's."""
    # Python ignores these, and the program would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(COMMAND, [str(COMMAND), *sys.argv[1:]])


if __name__ == "__main__":
    main()
