"""`neaf bench NAME`. A benchmark's options are the parameters of its module's `run`."""

from importlib import import_module

import typer

_BENCHMARKS = {
    "codec": ("codec", "Quality beside Opus, MP3 and AAC."),
    "waveform": ("waveform", "The SNR of tune=waveform at given bitrates."),
    "tools": ("tools", "Where the bits go, and what each coding tool is worth."),
    "speed": ("speed", "Encode and decode time beside Opus."),
    "bulk": ("bulk", "Crops, start-up, a first run and many short clips."),
    "streaming": ("streaming", "Memory, time and seeks on a long recording."),
    "sweep": ("sweep", "Each feature's time through library, command, HTTP and SDK."),
    "service": ("service", "The server's overhead, latency, durability and scaling."),
    "paper": ("paper.command", "The tables of the two papers."),
    "gpu": ("gpu", "A GPU's results and times beside the CPU's."),
}

app = typer.Typer(help="Measure quality, speed and memory.", rich_markup_mode=None)


def _run(context: typer.Context) -> None:
    """Import only the chosen benchmark, then let it parse the rest of the command line."""
    module, _ = _BENCHMARKS[str(context.info_name)]
    benchmark = typer.Typer(add_completion=False, rich_markup_mode=None)
    benchmark.command()(import_module(f"neaf.bench.{module}").run)
    status = benchmark(context.args, prog_name=context.command_path, standalone_mode=False)
    raise typer.Exit(status or 0)


for name, (_, summary) in _BENCHMARKS.items():
    app.command(
        name,
        help=summary,
        add_help_option=False,
        context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    )(_run)
