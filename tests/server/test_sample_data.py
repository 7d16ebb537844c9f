"""The server opens the data folders of earlier releases; see make_sample_data.py."""

import io
import shutil
from pathlib import Path

import pytest
import soundfile

from neaf import codec
from neaf.bench.launch import Server, wait_for
from neaf.client import AudioError, Client, JobCancelledError
from tests.service import RATE, stored
from tests.signals import snr_db


@pytest.mark.parametrize("name", ["sample-data-1"])
def test_old_results_are_served_and_unfinished_jobs_finish(name, tmp_path):
    shutil.copytree(Path(__file__).with_name(name), tmp_path / name)
    (upload,) = (path for path in (tmp_path / name).rglob("upload") if b"hold" in path.read_bytes())
    sent, _ = soundfile.read(upload)  # every job in the folder was given this sound
    with Server(tmp_path / name, {"NEAF_DEVICE": "cpu"}) as server, Client(server.url) as client:
        queued, cancelled, running, failed, succeeded = client.jobs().jobs
        assert [job.ended for job in (succeeded, failed, cancelled)] == [True] * 3
        for job in succeeded, running, queued:
            data = client.result(job)
            assert data.report.snr > 5
            assert snr_db(sent, codec.decode(data).samples) == pytest.approx(data.report.snr, 0.01)
        with soundfile.SoundFile(io.BytesIO(client.decode(succeeded))) as sound:
            assert (sound.title, sound.frames) == ("Kept", RATE // 2)
        with pytest.raises(AudioError):
            client.result(failed)
        with pytest.raises(JobCancelledError):
            client.result(cancelled)
        wait_for(lambda: not stored(server, "work"), "the uploads to be deleted")
