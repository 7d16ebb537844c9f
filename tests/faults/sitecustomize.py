"""Lets a recording's title stage a fault in a real worker. Tests put this folder on PYTHONPATH.

hold FILE    pause in mid-fit, for as long as FILE exists. With `artist` set, every chunk makes a
             checkpoint, and the pause comes after the second
crawl FILE   take an hour, whatever the estimate said
poison FILE  kill the worker
gpu FILE     fail as CUDA does, on the first try
bug FILE     raise an exception that nobody expects

With API_FAULTS set to a folder, a file there named like `before enqueue` or `after delete_workflow`
kills the API at that DBOSClient call, and one named `thread` kills a background thread.

What happens is appended to FILE.log. A `comment` of digits sets the fit's estimate, in seconds.
With COLD_WORKERS set, a worker skips its warm-up, which makes the many restarts quicker.
"""

import os
import signal
import sys
import time
from contextlib import nullcontext
from pathlib import Path

SECTION_SAMPLES = "neaf.codec.local_kan.encoder.pipeline.SECTION_SAMPLES"


def install():
    from unittest.mock import patch

    from neaf import codec

    encode_plain, estimate_s = codec.encoder.encode_plain, codec.estimate_s

    def estimated(source, options):
        comment = source.tags.get("comment", "")
        return float(comment) if comment.isdecimal() else estimate_s(source, options)

    def faulty(recording, options, *, device, progress, checkpoints):
        fault, _, name = recording.source.tags.get("title", "").partition(" ")
        if fault not in ("hold", "crawl", "poison", "gpu", "bug"):
            return encode_plain(
                recording, options, device=device, progress=progress, checkpoints=checkpoints
            )
        events, began = [], time.monotonic()

        def note(event):
            events.append(event)
            with Path(f"{name}.log").open("a") as log:
                print(event, os.getpid(), file=log)

        class Noted:
            def get(self, key):
                found = checkpoints.get(key)
                if found is not None:
                    note("reused")
                return found

            def __setitem__(self, key, value):
                checkpoints[key] = value
                note("saved")

        def hold(share):
            due = events.count("saved") > 1 if "artist" in recording.source.tags else share > 0
            if due:  # earlier shares would make the pause look like a slow fit
                progress(share)
            if due and "held" not in events:
                note("held")
                while Path(name).exists():
                    time.sleep(0.05)
                    progress(share)

        note("began")
        while fault == "crawl":
            time.sleep(0.05)
            progress((time.monotonic() - began) / 3600)
        if fault == "poison":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "gpu" and Path(name).exists():
            Path(name).unlink()
            raise sys.modules["torch"].AcceleratorError("CUDA error: unspecified launch failure")
        if fault == "bug":
            raise ZeroDivisionError("a secret of the worker's")
        with patch(SECTION_SAMPLES, 1) if "artist" in recording.source.tags else nullcontext():
            return encode_plain(
                recording, options, device=device, progress=hold, checkpoints=Noted()
            )

    codec.encoder.encode_plain, codec.estimate_s = faulty, estimated
    if "COLD_WORKERS" in os.environ:
        codec.warm_up = lambda **_: None


def install_in_api(folder):
    import threading

    from dbos import DBOSClient

    def stage(name):
        call = getattr(DBOSClient, name)

        def staged(*args, **kwargs):
            for moment in "before", "after":
                if (mark := folder / f"{moment} {name}").exists():
                    mark.unlink()
                    if moment == "after":
                        call(*args, **kwargs)
                    os.kill(os.getpid(), signal.SIGKILL)
            return call(*args, **kwargs)

        setattr(DBOSClient, name, staged)

    def doomed():
        while not (folder / "thread").exists():
            time.sleep(0.1)
        raise ZeroDivisionError

    stage("enqueue")
    stage("delete_workflow")
    threading.Thread(target=doomed, daemon=True).start()


if "API_FAULTS" in os.environ and "serve" in sys.orig_argv:
    install_in_api(Path(os.environ["API_FAULTS"]))
if any(argument.endswith("worker") for argument in sys.orig_argv):
    install()
