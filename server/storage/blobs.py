"""Uploads, checkpoints and results, in a folder or in S3. A key's content never changes."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError as StorageError
from obstore.store import LocalStore, S3Store

from neaf.server.settings import ServerSettings
from neaf.spec.errors import OptionError, first_line

__all__ = ["STORE_UNAVAILABLE", "Blobs", "StorageError", "open_blobs"]

STORE_UNAVAILABLE = "the blob store is full or out of reach"

_READ_BYTES = 1 << 20
# Parts of a large upload in flight at once; each holds 5 MiB of memory.
_PARTS_AT_ONCE = 4


class Blobs:
    """A missing key raises FileNotFoundError; a store that is full or down, StorageError."""

    def __init__(self, store: LocalStore | S3Store) -> None:
        self._store = store

    def put(self, key: str, content: IO[bytes] | bytes) -> None:
        """Durable when it returns."""
        self._store.put(key, content, max_concurrency=_PARTS_AT_ONCE)

    def get(self, key: str) -> bytes:
        return bytes(self._store.get(key).bytes())

    def stream(self, key: str, span: range | None = None) -> Iterator[bytes]:
        found = self._store.get(key, options={"range": (span.start, span.stop)} if span else None)
        return (bytes(piece) for piece in found.stream(min_chunk_size=_READ_BYTES))

    @contextmanager
    def open(self, key: str, tick: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
        """The blob as a real file. `tick` is called all through a download."""
        with tempfile.TemporaryFile() as file:
            for piece in self.stream(key):
                file.write(piece)
                tick()
            file.seek(0)
            yield file

    def folders(self, prefix: str) -> list[str]:
        found = self._store.list_with_delimiter(prefix)["common_prefixes"]
        return [path.rpartition("/")[2] for path in found]

    def delete_folder(self, prefix: str) -> None:
        for page in self._store.list(prefix):
            self._store.delete([blob["path"] for blob in page])

    def check(self) -> None:
        self.folders("none")


class FolderBlobs(Blobs):
    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().__init__(LocalStore(root))
        self._root = root

    def put(self, key: str, content: IO[bytes] | bytes) -> None:
        super().put(key, content)
        # obstore renames into place but syncs nothing, and a power cut would lose the blob.
        for path in Path(key), *Path(key).parents:
            descriptor = os.open(self._root / path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    @contextmanager
    def open(self, key: str, tick: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
        with (self._root / key).open("rb") as file:
            yield file

    def delete_folder(self, prefix: str) -> None:
        # Not through obstore, whose listing hides what an interrupted write left. If a worker is
        # writing here at this moment, the next sweep finishes the job.
        shutil.rmtree(self._root / prefix, ignore_errors=True)


def open_blobs(settings: ServerSettings) -> Blobs:
    url = settings.blob_url
    if url is None:
        return FolderBlobs(settings.data_dir.absolute() / "blobs")
    if url.startswith("file://"):
        return FolderBlobs(Path(unquote(urlsplit(url).path)))
    try:
        store = S3Store.from_url(
            url,
            client_options={
                "timeout": timedelta(hours=6),  # the default, 30 s, is too short for a large upload
                "read_timeout": timedelta(seconds=60),
                "allow_http": True,  # matters only if AWS_ENDPOINT_URL itself says http
            },
            # Fail soon: the API answers 503 and the worker has its own, cancellable, retries.
            retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
        )
    except StorageError as error:
        raise OptionError(f"setting blob_url: {first_line(error)}") from error
    return Blobs(store)
