"""The settings of the API and the worker, from flags and NEAF_* variables."""

import logging
import tempfile
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from neaf.spec.errors import OptionError

DAY_S = 24 * 3600


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="NEAF_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", min_length=1)
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("neaf-data")
    database_url: str | None = Field(None, pattern=r"^postgres(ql)?(\+psycopg)?://", repr=False)
    blob_url: str | None = Field(None, pattern=r"^(s3|file)://")
    api_keys: Annotated[tuple[str, ...], NoDecode] = Field((), repr=False)
    worker: bool = True
    device: str = "auto"
    keep_s: float = Field(7 * DAY_S, gt=0, le=36_500 * DAY_S)
    max_upload_bytes: int = Field(8 << 30, gt=0)
    max_fit_s: float = Field(6 * 3600, gt=0, allow_inf_nan=False)
    max_jobs: int = Field(256, gt=0)
    max_decodes: int = Field(16, gt=0)
    stall_s: float = Field(120, gt=0, allow_inf_nan=False)
    worker_timeout_s: float = Field(20, ge=3, allow_inf_nan=False)

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, keys: Any) -> Any:
        return keys.replace(",", " ").split() if isinstance(keys, str) else keys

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


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
