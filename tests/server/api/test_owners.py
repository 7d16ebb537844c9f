"""Named owners and their keys, and the listing of their jobs."""

import httpx
import pytest

from neaf.bench.launch import Server
from neaf.client import AuthError, Client, OptionError
from neaf.server.settings import ServerSettings
from tests.service import assert_problem, clip


def test_jobs_and_links_outlive_the_naming_and_replacing_of_a_key(tmp_path):
    def api(**keys):
        return Server(tmp_path, {"NEAF_WORKER": "false", **keys})

    with api(NEAF_API_KEYS="old") as first, Client(first.url, "old") as old:
        job = old.cancel(old.submit(clip(), idempotency_key="once"))
        events = old.links(job).events.removeprefix(first.url)
    with api(NEAF_OWNER_KEYS="ann:new,ann:old") as both, Client(both.url, "old") as old:
        later = old.submit(clip())
    with api(NEAF_OWNER_KEYS="ann:new", NEAF_API_KEYS="bob") as last:
        with Client(last.url, "new") as new:
            assert new.jobs().jobs == [later, job]
            assert new.submit(clip(), idempotency_key="once") == new.job(job) == job
        with Client(last.url, "bob") as bob:
            assert bob.jobs().jobs == []
        with Client(last.url, "old") as old, pytest.raises(AuthError):
            old.jobs()
        assert '"cancelled"' in httpx.get(last.url + events).text


@pytest.mark.parametrize(
    "settings",
    [
        {"owner_keys": "hunter2"},
        {"owner_keys": "ann:hunter2,bob:hunter2"},
        {"owner_keys": "ann:hunter2", "metrics_key": "hunter2"},
        {"cors_origins": "*"},
        {"cors_origins": "https://app.example/page"},
    ],
)
def test_an_unsafe_setting_is_refused(settings):
    with pytest.raises(OptionError, match=f"NEAF_{[*settings][-1].upper()}") as refusal:
        ServerSettings.load(**settings)
    assert "hunter2" not in str(refusal.value)


def test_jobs_are_listed_by_state(owners, hold):
    cy = owners[2]
    for job in cy.jobs().jobs:
        cy.delete(job)
    wanted = {"succeeded": [cy.wait(cy.submit(clip(0.2))) for _ in range(2)][::-1]}
    wanted["failed"] = [cy.wait(cy.submit(b"not audio"))]
    wanted["running"] = [cy.submit(hold.wav)]
    hold.held()
    wanted |= {"queued": [cy.submit(clip(0.2))], "cancelled": [cy.cancel(cy.submit(clip()))]}
    for state, jobs in wanted.items():
        assert [job.id for job in cy.jobs(state=state).jobs] == [job.id for job in jobs]
    cursor = cy.jobs(1, state="succeeded").next
    assert cy.jobs(1, cursor, state="succeeded").jobs == wanted["succeeded"][1:]
    with pytest.raises(OptionError, match="state"):
        cy.jobs(state="done")


def test_an_unknown_option_is_an_error_on_every_route(http):
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            answer = http.request(method, path.format(job_id="absent"), params={"colour": "red"})
            assert_problem(answer, 422, "bad-option", "colour")
