"""Background threads: a failed round is tried again, and a thread's death ends its process."""

import logging
import threading
import time
from collections.abc import Callable

from neaf.spec.errors import first_line

log = logging.getLogger("neaf.background")


def repeat(name: str, work: Callable[[], object], pause_s: float) -> None:
    """Do `work` now and after each pause, on a thread, for as long as the process lives."""

    def rounds() -> None:
        while True:
            try:
                work()
            except Exception as error:  # the next round may find database and store back
                log.warning("%s failed: %s: %s", name, type(error).__name__, first_line(error))
            time.sleep(pause_s)

    threading.Thread(target=rounds, name=name, daemon=True).start()


def on_thread_death(end_process: Callable[[], object]) -> None:
    """Covers the libraries' threads too. Without one of them a process only looks healthy."""

    def hook(death: threading.ExceptHookArgs) -> None:
        log.critical("%s died, so this process ends", death.thread, exc_info=death.exc_value)
        end_process()

    threading.excepthook = hook
