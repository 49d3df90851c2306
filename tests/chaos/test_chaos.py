import pytest

from tests.chaos.harness import run_chaos

pytestmark = pytest.mark.chaos

EVERY_FAULT = ("kill", "freeze", "redis", "dropped", "duplicated", "429", "500", "garbage")
EVERY_FAULT += ("slices", "half_open", "503", "unreadable", "cancel")


def test_random_graphs_finish_right_and_once_while_everything_fails(tmp_path):
    counts = run_chaos(tmp_path, graphs=12, seed=7, until=EVERY_FAULT)
    assert counts["graphs"] >= 12
    assert all(
        counts[what]
        for what in (
            *EVERY_FAULT,
            "lost_replies",
            "agents",
            "sleeps",
            "signals",
            "approved",
            "declined",
            "locks_held",
        )
    )


def test_random_python_workflows_repeat_no_finished_call_while_everything_fails(tmp_path):
    counts = run_chaos(
        tmp_path, graphs=8, seed=3, kinds=["python"], size=2, until=["kill", "freeze", "redis"]
    )
    assert all(counts[what] for what in ("sync_workflows", "async_workflows", "python_steps_replayed"))


def test_collected_failures_on_end_and_batches_hold_while_everything_fails(tmp_path):
    kinds = ["collect", "excused", "ending", "batch"]
    counts = run_chaos(tmp_path, graphs=8, seed=5, kinds=kinds, size=4, until=["kill", "freeze", "redis"])
    assert all(counts[what] for what in ("failures_lived_with", "on_end", "batches", "batched"))


def test_compaction_handoffs_and_steering_hold_while_everything_fails(tmp_path):
    until = ["kill", "freeze", "redis", "half_open"]
    counts = run_chaos(
        tmp_path, graphs=2, seed=11, kinds=["code"], size=1, seconds=[0.5], until=until, talkers=4
    )
    assert all(
        counts[what] for what in ("conversations", "compactions", "handoffs", "messages_heard", "steered")
    )


def test_without_the_fence_a_frozen_worker_commits_over_its_successor(tmp_path):
    with pytest.raises(AssertionError, match="a stale attempt committed"):
        run_chaos(tmp_path, 6, 1, ["freeze"], without="fence", seconds=[3.5], kinds=["code"], size=2)


def test_without_the_reaper_a_killed_workers_runs_never_finish(tmp_path):
    with pytest.raises(AssertionError, match="never finished"):
        run_chaos(
            tmp_path, 6, 1, ["kill"], without="reaper", seconds=[2], kinds=["code"], size=1, patience=12
        )
