"""Listing, cancelling, resuming and deleting by filter."""

import json

import click
import pytest
from click.testing import CliRunner

from stretto.cli import stretto as command_line
from tests.support.archive import archive_all
from tests.support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as running:
        yield running


@pytest.fixture
def stretto(cluster):
    def command(*words):
        done = CliRunner().invoke(command_line, words, env=cluster.environment(), standalone_mode=False)
        if done.exception:
            raise done.exception
        return done.stdout

    return command


def test_each_command_acts_on_the_runs_that_match_and_no_others(cluster, stretto, tmp_path):
    file = tmp_path / "w.yaml"
    file.write_text("{name: w, tasks: [{id: a, type: code, source: 'result = 1'}]}")
    options = [["--tag", "user=a=b", "--tenant", "acme", "--priority", "2"], ["--tag", "user=a=b"], []]
    acme, tagged, plain = (stretto("run", str(file), "--detach", *words).strip() for words in options)

    def listed(*words):
        return {row["id"]: row["status"] for row in json.loads(stretto("runs", "--json", *words))}

    assert cluster.client.get(acme).priority == 2
    assert stretto("runs", "--tenant", "acme").splitlines()[1].split()[-2:] == ["acme", "user=a=b"]
    assert list(listed("--before", plain, "--since", "1h")) == [tagged, acme]
    assert listed("--before", "2020-01-01") == {}
    stretto("cancel", "--tag", "user=a=b")
    assert listed() == {acme: "cancelled", tagged: "cancelled", plain: "running"}
    archive_all(cluster.services.ledger)
    assert stretto("resume", "--tenant", "acme") == f"run {acme}: resumed\n"
    assert stretto("delete", "--name", "w") == f"run {tagged}: deleted\n"
    assert listed() == {acme: "running", plain: "running"}
    stretto("cancel", plain)
    stretto("delete", plain)
    assert list(listed()) == [acme]
    for words in (
        ["delete"],
        ["cancel", acme, "--name", "w"],
        ["delete", "--status", "running"],
        ["resume", "--since", "yesterday"],
        ["cancel", "--tag", "user"],
    ):
        with pytest.raises(click.UsageError):
            stretto(*words)
    assert "0 run(s) were upgraded" in stretto("upgrade")
