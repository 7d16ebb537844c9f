"""How each process of the command is set up."""

import atexit
import gc
import logging
import signal
import sys

from neaf.cli.terminal import Notes

_NOTES = Notes()


def collect_rarely() -> None:
    """Searching numba's and torch's many objects for garbage would be a quarter of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def begin_work() -> None:
    logging.getLogger("neaf").addHandler(_NOTES)
    # Unwinding removes a half-written output, and cancels a job on a server.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
