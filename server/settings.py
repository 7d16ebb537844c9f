"""The settings of the API and the worker, from flags and NEAF_* variables."""

import logging
import re
import tempfile
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from neaf.spec.errors import OptionError

DAY_S = 24 * 3600

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_USUAL_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NEAF_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("neaf-data")
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://", repr=False)
    blob_url: str | None = Field(None, pattern=r"^(s3|file)://")
    api_keys: Annotated[tuple[str, ...], NoDecode] = Field((), repr=False)
    owner_keys: Annotated[tuple[str, ...], NoDecode] = Field((), repr=False)  # each NAME:KEY
    metrics_key: str | None = Field(None, pattern=r"^\S+$", repr=False)
    cors_origins: Annotated[tuple[str, ...], NoDecode] = ()
    public_url: str | None = Field(None, pattern=r"^https?://[^\s?#]+$")
    worker: bool = True
    device: str = "auto"
    keep_s: float = Field(7 * DAY_S, gt=0, le=36_500 * DAY_S)
    max_upload_bytes: int = Field(8 << 30, gt=0)
    max_fit_s: float = Field(6 * 3600, gt=0, allow_inf_nan=False)
    max_jobs: int = Field(256, gt=0)
    max_decodes: int = Field(16, gt=0)
    max_decode_s: float = Field(60, gt=0, allow_inf_nan=False)
    decode_memory_bytes: int | None = Field(None, gt=0)
    max_spool_bytes: int = Field(16 << 30, gt=0)
    header_s: float = Field(10, gt=0, allow_inf_nan=False)
    min_bytes_per_s: float = Field(500, gt=0, allow_inf_nan=False)
    query_timeout_s: float = Field(30, gt=0, allow_inf_nan=False)
    stall_s: float = Field(120, gt=0, allow_inf_nan=False)
    worker_timeout_s: float = Field(20, ge=3, allow_inf_nan=False)

    @field_validator("api_keys", "owner_keys", "cors_origins", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        return given.replace(",", " ").split() if isinstance(given, str) else given

    @field_validator("owner_keys")
    @classmethod
    def _check_owner_keys(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if not all(re.fullmatch(r"[\w.@-]+:.+", entry) for entry in entries):
            raise ValueError("each entry must be NAME:KEY")
        if len({key for _, key in _split_names(entries)}) < len(set(entries)):
            raise ValueError("a key can have only one owner")
        return entries

    @field_validator("metrics_key")
    @classmethod
    def _check_metrics_key(cls, key: str | None, earlier: ValidationInfo) -> str | None:
        named = [each for _, each in _split_names(earlier.data.get("owner_keys", ()))]
        if key in (*named, *earlier.data.get("api_keys", ())):
            raise ValueError("it must differ from every API key")
        return key

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_write_them(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(_USUAL_PORT.sub(r"\1\2", each.lower().rstrip("/")) for each in given)
        if not all(map(_ORIGIN.fullmatch, origins)):
            raise ValueError("name each origin in full, as in https://app.example:8443")
        return origins

    @property
    def names_and_keys(self) -> list[tuple[str, str]]:
        return _split_names(self.owner_keys)

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags that are not None win over the environment."""
        try:
            return cls(**{name: value for name, value in flags.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]  # its input is left out: it may hold a password
            name = str(first["loc"][0])
            raise OptionError(f"setting {name} (NEAF_{name.upper()}): {first['msg']}") from None

    def prepare_process(self) -> None:
        """Start the log, make the data folder, and keep large temporary files in it."""
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger("neaf").setLevel(logging.INFO)
        logging.getLogger("dbos").setLevel(logging.WARNING)
        spool = self.data_dir.absolute() / "spool"
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool.mkdir(exist_ok=True)
        except OSError as error:
            raise OptionError(f"cannot use data folder {self.data_dir}: {error.strerror}") from None
        tempfile.tempdir = str(spool)


def _split_names(entries: tuple[str, ...]) -> list[tuple[str, str]]:
    return [entry.partition(":")[::2] for entry in entries]


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
