"""Dockerfile and compose.yaml, as far as they can be checked without a container engine."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

from neaf.bench.launch import NEAF
from neaf.server.settings import ServerSettings
from tests.backends import free_ports
from tests.service import ROOT, program

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def compose_config(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "config", "--format=json"]
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    ended = compose_config(STORAGE_PASSWORD="p@ss w/rd")
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)["services"]


def test_hadolint_accepts_the_dockerfile():
    command = [Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout


def test_the_build_context_is_the_package_and_nothing_else():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"pyproject.toml", "LICENSE", project["project"]["readme"]}
    needed |= set(project["tool"]["setuptools"]["package-dir"].values())
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    assert {rule[1:] for rule in rules if rule.startswith("!")} == needed


def test_the_health_check_tells_a_ready_server_from_none(server):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .*\n\s*CMD (.*)", DOCKERFILE)[1])

    def passes(port):
        command, env = [sys.executable, *arguments], {"NEAF_PORT": str(port)}
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    assert passes(httpx.URL(server.url).port)
    assert not passes(*free_ports(1))


def test_compose_has_no_default_password_and_publishes_only_the_api(services):
    assert "STORAGE_PASSWORD" in compose_config().stderr
    ports = [(name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", ())]
    assert ports == [("api", "127.0.0.1")]


@pytest.mark.parametrize("name", ["api", "worker"])
def test_compose_sets_only_settings_that_exist_and_are_valid(services, name):
    variables = services[name]["environment"]
    given = {n[5:].lower(): text for n, text in variables.items() if n.startswith("NEAF_")}
    settings = ServerSettings(**{name: text for name, text in given.items() if text})  # as at start
    assert httpx.URL(settings.database_url).host in services
    assert httpx.URL(variables["AWS_ENDPOINT_URL"]).host in services


def test_the_worker_of_compose_fails_without_a_gpu(services, tmp_path):
    command, env = (
        [*NEAF, *services["worker"]["command"]],
        os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    ended = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "cuda is not available" in ended.stderr
