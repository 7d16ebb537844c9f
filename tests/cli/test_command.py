import json
import os
import pty
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile

from neaf.bench.launch import wait_for
from neaf.cli.main import main
from neaf.codec import decode, inspect
from tests.clips import long_bitstream, short_bitstream
from tests.forgery import flipped
from tests.media import image, media_file, read, sound_file
from tests.signals import music, snr_db

NEAF = Path(sys.executable).with_name("neaf")
AUDIO = music(0.5, 16_000)
WAV = sound_file(AUDIO, 16_000)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("talk.wav").write_bytes(WAV)
    Path("clip.safetensors").write_bytes(short_bitstream())


@pytest.fixture(params=["here", "server"])
def where(request):
    """Arguments that have the work done in this process, or by a real server."""
    return [] if request.param == "here" else ["--server", request.getfixturevalue("server").url]


@pytest.fixture
def neaf(monkeypatch, capsys):
    """Run the command in this process, which spares each case the import of torch."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["neaf", *arguments])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        output = capsys.readouterr()
        assert (exit_.value.code or 0) == status, output.err
        return output

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


def files(root="."):
    return {path.as_posix() for path in Path(root).rglob("*") if path.is_file()}


def test_a_round_trip_with_its_closing_lines(neaf, where):
    said = neaf("encode", "talk.wav", "--snr", "30", *where).err
    data = Path("talk.safetensors").read_bytes()
    assert said.startswith(f"talk.safetensors: {len(data):,} bytes, {len(data) / 62.5:.1f} kbit/s,")
    assert "SNR 30." in said
    assert said.count("\n") == 1
    neaf("decode", "talk.safetensors", "-o", "back.wav", *where)
    assert soundfile.info("back.wav").subtype == "PCM_16"
    assert snr_db(AUDIO, soundfile.read("back.wav")[0]) > 29.9


def test_decode_takes_rate_range_and_formats(neaf, where):
    options = ["--rate", "44100", "--start", "0.1", "--end", "0.2", "--sample-format", "s24"]
    neaf("decode", "clip.safetensors", "-o", "out.FLAC", "--render", "field", *options, *where)
    samples, source, _ = read("out.FLAC")
    expected = decode(short_bitstream(), rate=44_100, start=0.1, end=0.2, render="field").samples
    assert (soundfile.info("out.FLAC").format, source.tags) == ("FLAC", {"title": "Café"})
    assert np.allclose(samples, expected, atol=2**-23)
    neaf("decode", "clip.safetensors", "--format", "raw", *where)
    assert Path("clip.raw").read_bytes() == decode(short_bitstream()).samples.tobytes()


def test_info_shows_tags_and_layout_as_plain_text(neaf, where):
    tags = {"title": "\x1b[2J[bold]Füür\nnext"}
    audio = music(0.1, channels=6)
    Path("six").write_bytes(media_file(audio, 48_000, "flac", "flac", layout="5.1", tags=tags))
    neaf("encode", "six", *where)
    shown = neaf("info", "six.safetensors", *where).out
    assert "48000 Hz, 5.1, s16" in shown
    assert "layer    fourier-kan" in shown
    assert "title: \\x1b[2J[bold]Füür\\nnext\n" in shown
    assert json.loads(neaf("info", "six.safetensors", "--json", *where).out)["tags"] == tags


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("encode missing.wav", "missing.wav: No such file"),
        ("encode clip.safetensors -o x", "not an audio or video file"),
        ("encode talk.wav -o nowhere/x", "nowhere/x: No such file"),
        ("encode talk.wav -o talk.wav --force", "the input itself"),
        ("encode talk.wav --bitrate 8 --snr 9", "not both"),
        ("encode talk.wav --device cuda:999", "device"),
        ("encode talk.wav talk.wav -o -", "one file"),
        ("encode . -o all.safetensors", "must name a folder"),
        ("decode talk.wav -o x.wav", "not a neaf bitstream"),
        ("decode clip.safetensors -o x.mp3", ".wav, .flac, .ogg or .raw"),
        ("decode clip.safetensors -o x.flac --rate 700000", "wav takes every rate"),
        ("decode clip.safetensors --start 9", "past the recording's end"),
        ("decode clip.safetensors -o /dev/full", "No space left"),
        ("decode clip.safetensors --end 1 --frames 9", "not both"),
        ("decode clip.safetensors --channels 3", "1, 2 or the recording's own"),
        ("decode . -o all.wav", "must name a folder"),
        ("info talk.wav", "not a neaf bitstream"),
    ],
)
def test_a_failure_is_one_line_and_leaves_no_file(neaf, where, arguments, words):
    before = files()
    said = neaf(*arguments.split(), *where, status=1).err
    assert words in said
    assert said.count("\n") == 1
    assert files() == before


def test_a_mistyped_option_is_one_line(neaf):
    assert neaf("encode", "talk.wav", "--model", "mp3", status=2).err.count("\n") == 1


@pytest.mark.parametrize(
    "arguments", ["encode talk.wav -o kept", "decode clip.safetensors -o kept"]
)
def test_nothing_is_overwritten_unless_asked(neaf, arguments):
    Path("kept").write_text("precious")
    assert "--force" in neaf(*arguments.split(), status=1).err
    assert Path("kept").read_text() == "precious"
    neaf(*arguments.split(), "--force")
    assert Path("kept").stat().st_size > 100


def test_a_failure_keeps_the_file_that_it_was_to_replace(neaf):
    neaf("decode", "clip.safetensors", "-o", "talk.wav", "--force", "--start", "9", status=1)
    assert Path("talk.wav").read_bytes() == WAV


def put(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)


def test_a_folder_is_mirrored_past_a_bad_file_and_finished_by_a_second_run(neaf, where):
    good = "a.wav", "deep/b.wav", "deep/b.flac", "z.1.wav", "unnamed", ".hidden.wav"
    put({f"in/{name}": WAV for name in good} | {"in/bad.wav": b"no audio here"})
    put({"in/cover.jpg": image(), "in/a.cue": "TITLE Füür".encode("utf-16"), "in/a.lab": b"0 1 a"})
    np.save("in/a.npy", np.arange(99))
    command = "encode", "in", "talk.wav", "-o", "out", "--jobs", "2", *where
    said = neaf(*command, status=1).err
    assert "neaf: in/bad.wav: this is not an audio" in said
    names = "a", "deep/b.wav", "deep/b.flac", "z.1", "unnamed", "talk"
    assert files("out") == {f"out/{name}.safetensors" for name in names}
    assert {inspect(name).frames for name in files("out")} == {len(AUDIO)}
    size, whole = sum(Path(name).stat().st_size for name in files("out")), 6 * len(WAV)
    assert said.splitlines()[-1].startswith(
        "6 encoded, 1 failed, 4 skipped as not recordings;"
        f" {size:,} bytes from {whole:,}, {size / whole:.1%} of the input"
    )
    put({"in/bad.wav": WAV})
    assert "1 encoded, 0 failed, 6 skipped as already there" in neaf(*command, "-j1").err
    assert "0 encoded, 0 failed, 7 skipped as already there" in neaf(*command, "-j1").err
    put({"out/a.safetensors": b"precious"})
    assert "out/a.safetensors exists" in neaf(*command, "-j1", status=1).err


@pytest.mark.parametrize(
    ("folders", "mirrored"), [("cd1 x/cd2", "cd1 cd2"), ("x/a/wav x/b/wav", "a/wav b/wav")]
)
def test_several_folders_are_decoded_under_their_names(neaf, where, folders, mirrored):
    for name in folders.split():
        put({f"{name}/deep/1.safetensors": short_bitstream(), f"{name}/notes.txt": b"x"})
    command = "decode", *folders.split(), "-o", "out", "--format", "flac", "-j1", *where
    assert "2 decoded, 0 failed, 2 skipped as not bitstreams; " in neaf(*command).err
    assert files("out") == {f"out/{name}/deep/1.flac" for name in mirrored.split()}
    assert {soundfile.info(name).format for name in files("out")} == {"FLAC"}
    assert "0 decoded, 0 failed, 2 skipped as already there" in neaf(*command).err
    assert "2 decoded" in neaf(*command, "--force").err


def test_info_goes_through_a_folder_in_order(neaf, where):
    put({f"in/{n}.safetensors": short_bitstream()[: -1 if n == 3 else None] for n in range(9)})
    output = neaf("info", "in", "--json", "--jobs", "2", *where, status=1)
    listed = [json.loads(line)["file"] for line in output.out.splitlines()]
    assert listed == [f"in/{n}.safetensors" for n in range(9) if n != 3]
    assert "in/3.safetensors: the bitstream is truncated" in output.err
    assert "8 checked, 1 failed" in output.err


def test_decode_takes_frames_and_channels(neaf, where):
    put({"long": long_bitstream()})
    crop = {"rate": 16_000, "start": 35.5, "frames": 16_000, "channels": 1}
    neaf("decode", "long", *(f"--{name}={value}" for name, value in crop.items()), *where)
    assert np.array_equal(read("long.wav")[0], decode("long", **crop).samples)


@pytest.mark.parametrize("command", ["info clip.safetensors", "tag clip.safetensors --clear"])
def test_what_decodes_nothing_loads_no_heavy_library(command):
    absent = "sys.modules.update(dict.fromkeys(['numba', 'torch', 'scipy', 'av', 'httpx']))"
    script = f"import sys; {absent}; from neaf.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, *command.split()], check=True)


def test_an_interrupted_batch_ends_its_processes_and_leaves_nothing_behind():
    for name in "abc":
        os.mkfifo(name)
    before = files()
    with subprocess.Popen([NEAF, "encode", *"abc", "-j2"], stderr=subprocess.PIPE) as process:
        with Path("a").open("wb"), Path("b").open("wb"):
            assert len(files() - before) == 2
            process.terminate()
            assert process.communicate(timeout=60)[1] == b""  # so no process holds the pipe
        assert process.returncode == 128 + signal.SIGTERM
    assert files() == before


def test_inputs_that_would_share_an_output_are_refused(neaf):
    Path("other").mkdir()
    Path("other/talk.wav").write_bytes(WAV)
    said = neaf("encode", "talk.wav", "other/talk.wav", "-o", "out/", "--force", status=1).err
    assert "2 inputs would be saved as" in said


def test_a_cut_input_is_encoded_with_a_warning(neaf, where):
    Path("cut.wav").write_bytes(WAV[:8_045])
    assert "warning: the recording is cut short" in neaf("encode", "cut.wav", *where).err
    assert inspect("cut.safetensors").frames == 4_000


def test_salvage_lists_the_gaps(neaf, where):
    hurt = flipped(long_bitstream(), len(long_bitstream()) // 2)
    Path("hurt").write_bytes(hurt)
    assert "salvage" in neaf("decode", "hurt", *where, status=1).err
    said, expected = neaf("decode", "hurt", "--salvage", *where).err, decode(hurt, salvage=True)
    assert "gap: {:.3f} to {:.3f} s".format(*expected.gaps[0]) in said
    assert np.array_equal(read("hurt.wav")[0], expected.samples)


def test_clipping_far_beyond_full_scale_is_mentioned(neaf):
    Path("hot.wav").write_bytes(sound_file(100 * AUDIO, 16_000, "WAV", "FLOAT"))
    neaf("encode", "hot.wav")
    assert "clipped" in neaf("decode", "hot.safetensors", "-o", "hot.flac").err


def test_clipping_an_integer_sources_overshoot_is_not_mentioned(neaf):
    square = np.sign(np.random.default_rng(0).normal(size=16_000))
    Path("loud.wav").write_bytes(sound_file(0.99 * square, 16_000, "WAV", "PCM_16"))
    neaf("encode", "loud.wav", "--quality", "0")
    assert np.abs(decode("loud.safetensors").samples).max() > 1.5
    assert "clipped" not in neaf("decode", "loud.safetensors", "-o", "loud.flac").err


def test_a_dash_is_standard_input_and_output(where):
    m4a = media_file(AUDIO, 16_000, "ipod", "alac")
    data = subprocess.check_output([NEAF, "encode", "-", "--snr", "30", *where], input=m4a)
    wav = subprocess.check_output([NEAF, "decode", "-", "-o", "-", *where], input=data)
    assert snr_db(AUDIO, read(wav)[0]) > 29.9


def test_a_terminal_gets_a_progress_bar_and_no_binary():
    def on_terminal(*arguments):
        ours, theirs = pty.openpty()
        terminal = {"stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
        subprocess.run([NEAF, "decode", "clip.safetensors", *arguments], **terminal)
        shown = os.read(ours, 2**16).decode()
        os.close(ours)
        os.close(theirs)
        return shown

    shown = on_terminal()
    assert "100%" in shown
    assert "compiling" not in shown
    assert "the output is binary" in on_terminal("-o", "-")


def test_a_terminal_is_told_of_a_first_compile(tmp_path):
    ours, theirs = pty.openpty()
    fresh = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels"), "TERM": "dumb"}
    fresh["NUMBA_BOUNDSCHECK"] = "1"  # so that the installed package's kernels do not fit
    with subprocess.Popen([NEAF, "decode", "clip.safetensors"], stderr=theirs, env=fresh) as run:
        os.close(theirs)
        with os.fdopen(ours, "rb") as terminal:
            first_line = terminal.readline()
            run.kill()
    assert b"compiling" in first_line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_encode_leaves_nothing_behind(number):
    os.mkfifo("slow")
    before = files()
    # A shell starts background jobs, such as a test run, with SIGINT ignored.
    heed = partial(signal.signal, number, signal.SIG_DFL)
    command = [NEAF, "encode", "slow"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=heed) as process:
        with Path("slow").open("wb"):
            assert files() != before
            process.send_signal(number)
            assert process.communicate(timeout=60)[1].strip() == b""
        assert process.returncode == 128 + number
    assert files() == before


def test_an_interrupted_folder_cancels_its_jobs_and_leaves_nothing_behind(server, client, hold):
    Path("in").mkdir()
    for name in "abcdef":
        Path("in", name).write_bytes(hold.wav)
    before = files()
    with subprocess.Popen([NEAF, "encode", "in", "--server", server.url]) as process:
        wait_for(lambda: sum(not job.ended for job in client.jobs(4).jobs) == 4, "four jobs")
        hold.held()
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert files() == before
    assert [job.state for job in client.jobs(4).jobs] == ["cancelled"] * 4


@pytest.mark.parametrize(("command", "extra"), [("encode talk.wav", "codec"), ("serve", "server")])
def test_a_missing_extra_is_named_in_one_line(command, extra):
    absent = "sys.modules.update(dict.fromkeys(['numpy', 'fastapi', 'pydantic_settings']))"
    script = f"import sys; {absent}; from neaf.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True)
    assert done.returncode == 1
    assert done.stderr.decode().endswith(f"pip install 'neaf[{extra}]'\n")
    assert done.stderr.count(b"\n") == 1


def test_encode_takes_tags_and_a_cover(neaf, where):
    Path("cover.jpg").write_bytes(image())
    tags = "--tag", "artist=A", "--tag", "Artist=B=C", "--cover", "cover.jpg"
    neaf("encode", "talk.wav", "--effort", "fast", *tags, *where)
    shown = neaf("info", "talk.safetensors", *where).out
    assert "tag      artist: A\ntag      artist: B=C\npicture  image/jpeg, 3,004 bytes" in shown
    neaf("decode", "talk.safetensors", "-o", "back.flac", *where)
    assert read("back.flac")[1].attachments.pictures[0].data == image()


def test_tag_changes_a_file_in_place_or_not_at_all(neaf):
    before = files()
    neaf("tag", "clip.safetensors", "--tag", "TITLE=New", "--tag", "mood=calm")
    neaf("tag", "clip.safetensors", "--tag", "Mood=")
    for refused in ["--tag", "title"], ["--cover", "talk.wav"], ["-t", "a=" + "x" * 70_000], []:
        neaf("tag", "clip.safetensors", *refused, status=1)
    neaf("tag", "talk.wav", "--tag", "title=x", status=1)
    assert inspect("clip.safetensors").tags == {"TITLE": "New"}
    assert np.array_equal(decode("clip.safetensors").samples, decode(short_bitstream()).samples)
    assert (files(), Path("talk.wav").read_bytes()) == (before, WAV)


def test_tag_needs_no_extra():
    script = "import sys; sys.modules['numpy'] = None; from neaf.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", script, "tag", "clip.safetensors", "--clear"], check=True)
    assert inspect("clip.safetensors").tags == {}
