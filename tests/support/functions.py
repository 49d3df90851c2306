"""Registered functions for the engine's tests. They meet the test through files, not through sleeps."""

import os
import signal
import time
from pathlib import Path

import stretto
from stretto import CodeExecutionTask


@stretto.function
def give(value=None):
    return value


@stretto.function
def pause(seconds):
    time.sleep(seconds)


@stretto.function
def boom(message="it broke"):
    raise ValueError(message)


@stretto.function
def tally(folder, context: stretto.Context, value=None, fail_first=0, passing=False, until=None):
    """Leave a line for each execution, wait for the file `until`, and fail the first few times."""
    log = Path(folder) / context.task.replace("/", "_")
    with log.open("a") as file:
        file.write(f"{os.getpid()} {context.attempt} {context.idempotency_key} {time.time()}\n")
    while until and not (Path(folder) / until).exists():
        time.sleep(0.02)
    if len(log.read_text().splitlines()) <= fail_first:
        raise stretto.PassingError("not yet") if passing else ValueError("not yet")
    return context.attempt if value is None else value


@stretto.function
def kill_worker():
    os.kill(os.getpid(), signal.SIGKILL)


def step(task_id, function=give, *, options=None, after=(), **args):
    """A function in a prompt worker's thread."""
    return CodeExecutionTask(
        task_id, function, args=args, after=after, **{"pool": "prompt", **(options or {})}
    )


def executions(folder, path):
    """(pid, attempt, idempotency key, time) for each time that `tally` ran as this step."""
    log = Path(folder) / path.replace("/", "_")
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []
