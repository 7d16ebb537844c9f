"""The database: DBOS's tables, and ours beside them."""

from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from dbos import DBOS
from dbos import error as dbos_error
from sqlalchemy.exc import IntegrityError, OperationalError, ProgrammingError, SQLAlchemyError

from neaf.server.settings import ServerSettings
from neaf.spec.errors import first_line
from neaf.spec.wire.errors import UnavailableError

# What a database that is down, full or slow raises.
DATABASE_ERRORS = SQLAlchemyError, dbos_error.DBOSQueryTimeoutError

_metadata = sa.MetaData()

workers = sa.Table(
    "neaf_workers",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("host", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("seen_s", sa.Double, nullable=False),
)

generated_key = sa.Table(
    "neaf_made_key",
    _metadata,
    sa.Column("id", sa.Integer, primary_key=True),  # always 1, so that only one key is ever made
    sa.Column("sha256", sa.Text, nullable=False),
)

named_keys = sa.Table(
    "neaf_named_keys",
    _metadata,
    sa.Column("sha256", sa.Text, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
)

link_secret = sa.Table(
    "neaf_link_secret",
    _metadata,
    sa.Column("id", sa.Integer, primary_key=True),  # always 1
    sa.Column("hex", sa.Text, nullable=False),
)

last_turns = sa.Table(
    "neaf_last_turns",
    _metadata,
    sa.Column("lane", sa.Text, nullable=False),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("turn", sa.Integer, nullable=False),
)

folder_leases = sa.Table(
    "neaf_folder_leases",
    _metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("job_id", sa.Text, nullable=False),
    sa.Column("folder", sa.Text, nullable=False),
    sa.Column("until_s", sa.Double, nullable=False),
)

# The database's clock, so that hosts need not agree on the time.
now_s = sa.extract("epoch", sa.func.now())

# Give up on a host that vanished within seconds, not after the kernel's quarter of an hour.
_POSTGRES_TIMEOUTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 5,
    "keepalives_interval": 5,
}


def open_database(settings: ServerSettings) -> sa.Engine:
    """Connect, and create or migrate the tables."""
    try:
        engine = _postgres(settings.database_url) if settings.database_url else _sqlite(settings)
        DBOS.migrate(url_of(engine))
        for table in _metadata.tables.values():
            # Another process may be creating the same table at this moment.
            with suppress(IntegrityError, OperationalError, ProgrammingError):
                table.create(engine, checkfirst=True)
        _metadata.create_all(engine)
    except (SQLAlchemyError, ValueError) as error:
        cause = first_line(getattr(error, "orig", error))
        raise UnavailableError(f"cannot open the database: {cause}") from error
    return engine


def url_of(engine: sa.Engine) -> str:
    return engine.url.render_as_string(hide_password=False)


def _postgres(url: str) -> sa.Engine:
    engine = sa.create_engine(
        sa.make_url(url).set(drivername="postgresql+psycopg"),
        pool_pre_ping=True,
        pool_timeout=10,
        connect_args=_POSTGRES_TIMEOUTS,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        # A worker that froze inside a transaction must not keep its job's row locked.
        connection.execute("SET idle_in_transaction_session_timeout = '15s'")
        connection.commit()

    return engine


def _sqlite(settings: ServerSettings) -> sa.Engine:
    path = settings.data_dir.absolute() / "jobs.sqlite"
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"},
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: Any) -> None:
        connection.execute("PRAGMA foreign_keys=ON")  # DBOS deletes a job's events by cascade

    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # readers never wait for a writer
    return engine
