"""The `neaf` command. A subcommand imports what it needs when it runs."""

import sys
from typing import Annotated

import typer

from neaf.cli import bench, decode, encode, info, service, tag
from neaf.cli.process import begin_work, collect_rarely
from neaf.cli.terminal import FAILURES, describe, say

_EXTRAS = {"serve": "server", "worker": "server", "demo": "server", "bench": "bench"}

app = typer.Typer(
    help="A neural audio codec that fits a small network to each recording.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(encode.encode)
app.command()(decode.decode)
app.command()(info.info)
app.command()(tag.tag)
service.register(app)
app.add_typer(bench.app, name="bench")


@app.callback(invoke_without_command=True)
def _before_command(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if show_version:
        from importlib.metadata import version

        print(f"neaf {version('neaf')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())
    if context.invoked_subcommand in ("encode", "decode", "tag"):
        begin_work()


def main() -> None:
    """Run the command. Any failure that has a known cause is one line, without a traceback."""
    collect_rarely()
    status = 1
    try:
        status = app(standalone_mode=False)
    except FAILURES as error:
        say(f"neaf: {describe(error)}")
    except typer.TyperException as error:
        say(f"neaf: {error.format_message()}")
        status = 2
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(sys.argv[1], "codec")
        say(f"neaf: {error.name} is missing; this command needs: pip install 'neaf[{extra}]'")
    sys.exit(status)
