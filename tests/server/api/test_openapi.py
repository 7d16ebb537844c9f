"""schemathesis drives the API from its own OpenAPI document."""

import subprocess
import sys
from pathlib import Path

from tests.service import clip

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


def test_schemathesis_finds_no_5xx(server, client, tmp_path):
    # Half of the requests name a real job, so that they get past the 404.
    job = client.wait(client.submit(clip(0.2)))
    (tmp_path / "schemathesis.toml").write_text(
        f'[dictionaries.jobs]\nvalues = ["{job.id}"]\n'
        '[parameters]\n"path.job_id" = { dictionary = "jobs", probability = 0.5 }\n'
        '[[operations]]\ninclude-method = "DELETE"\nparameters = { "path.job_id" = "absent" }\n'
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--seed=1", "--max-examples=20", "--request-timeout=120"]
    command += ["--phases=coverage,fuzzing", "--suppress-health-check=all", "--no-color"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1200)
    assert ended.returncode == 0, ended.stdout[-6000:] + ended.stderr
    assert " passed" in ended.stdout
