"""The worker of `neaf serve`. Its settings come on standard input, which closes when it dies."""

import json
import os
import signal
import sys
import threading

from neaf.server.settings import ServerSettings
from neaf.server.worker.process import WorkerProcess
from neaf.server.worker.supervisor import READY
from neaf.spec.errors import NeafError
from neaf.spec.wire.errors import to_problem


def main() -> None:
    def watch_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    settings = ServerSettings(**json.loads(sys.stdin.readline()))
    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        WorkerProcess(settings).run(lambda: print(READY, flush=True))
    except NeafError as error:
        print(to_problem(error).model_dump_json())
        sys.exit(1)


if __name__ == "__main__":
    main()
