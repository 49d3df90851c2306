"""What a long agent, a long conversation and a large workspace cost. The model is the loopback stand-in.

python -m benchmarks.agents [rounds] [turns] [workspace]
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psutil

import tests.conftest  # noqa: F401  for the environment that it sets
from stretto import Agent, FunctionTool
from stretto.tools import WorkspaceTool
from tests.support import long_agents
from tests.support.cluster import Cluster, aliases
from tests.support.long_agents import FACT, SEARCH, is_summary, long_agent, page, read_page, within
from tests.support.provider import Provider, Reply

WINDOW = 32_000
LENGTH = 500
FILES = 5000


@contextmanager
def started() -> Iterator[tuple[Any, Any]]:
    with tempfile.TemporaryDirectory() as home, Provider() as provider:
        models = aliases(provider, context_window=WINDOW)
        with Cluster(home, [long_agents], models=models, archive_after=3600) as cluster:
            yield cluster.pools("prompt", "code", "other"), provider


def meter(cluster: Any, provider: Any) -> tuple[Callable[[int], None], Callable[[str], None]]:
    """One function that notes the totals at a round or a turn, and one that prints what each hundred cost."""
    totals: dict[int, tuple[float, ...]] = {}

    def note(number: int) -> None:
        provider.requests.clear()
        if number == 1 or number % 100 == 0:
            info = cluster.redis.info()
            cpu = sum(psutil.Process(cluster.workers[0].pid).cpu_times()[:2])
            moved = info["total_net_input_bytes"] + info["total_net_output_bytes"]
            totals[number] = cpu * 1000, moved / 1000, info["used_memory"] / 10**6

    def show(title: str) -> None:
        print(title)
        for (first, before), (last, after) in zip(totals.items(), list(totals.items())[1:], strict=False):
            cpu, moved = ((after[n] - before[n]) / (last - first) for n in (0, 1))
            print(
                f"  {first:3}-{last}: {cpu:5.1f} ms, {moved:6.1f} kB through Redis, which holds {after[2]:.1f} MB"
            )

    return note, show


def rounds() -> None:
    for pool in (None, "other"):
        with started() as (cluster, provider):
            note, show = meter(cluster, provider)
            provider.on("default", within(WINDOW, long_agent(LENGTH, 20_000, note)))
            agent = Agent(
                "reader", "Read.", tools=[FunctionTool(read_page, pool=pool)], max_subtasks=LENGTH + 1
            )
            assert FACT in cluster.client.run(agent)
            show(f"A round with a result of 20 kB, and the tool {'on a pool' if pool else 'in the thread'}:")


def turns() -> None:
    def answer(request: Any) -> Any:
        if is_summary(request) or request.prompt != "Which code?":
            return "Noted."
        return (
            request.tool_results[-1]
            if request.tool_results
            else Reply(tool_calls=[(SEARCH, {"query": "vault"})])
        )

    with started() as (cluster, provider):
        note, show = meter(cluster, provider)
        provider.on("default", within(WINDOW, answer))
        chat = Agent("chat", conversation="long")
        for number in range(1, LENGTH + 1):
            cluster.client.run(chat, args=[page(number, 2000)])
            note(number)
        assert FACT in cluster.client.run(chat, args=["Which code?"])
        show("A turn of 2 kB:")


def workspace() -> None:
    fill = f"import os\nfor n in range({FILES}): open(f'f{{n}}', 'wb').write(os.urandom(2000))"
    commands = {
        "makes them all": f'python -c "{fill}"',
        "changes nothing": "true",
        "changes one": "echo >> f7",
    }
    with started() as (cluster, provider):
        marks = []

        def answer(request: Any) -> Any:
            ended, cpu = (
                time.perf_counter(),
                sum(sum(psutil.Process(w.pid).cpu_times()) for w in cluster.workers),
            )
            files = (cluster.home / "blobs").glob("runs/*/workspace/**/*")
            marks.append(
                (
                    ended,
                    cpu,
                    {file: file.stat().st_size for file in files if file.is_file()},
                    time.perf_counter(),
                )
            )
            left = list(commands.values())[len(request.tool_results) :]
            return Reply(tool_calls=[("run_command", {"command": left[0]})]) if left else "Done."

        provider.on("default", answer)
        cluster.client.run(Agent("coder", "Work.", tools=[WorkspaceTool()]))
    print(f"A command among {FILES:,} files of 2 kB:")
    for title, before, after in zip(commands, marks, marks[1:], strict=False):
        new = {file: size for file, size in after[2].items() if file not in before[2]}
        versions = sum(size for file, size in new.items() if file.parent.name == "versions")
        print(
            f"  {title:15} {after[0] - before[3]:5.2f} s, {after[1] - before[1]:5.2f} s of CPU; stores "
            f"{len(new) - bool(versions):,} files of {sum(new.values()) - versions:,} bytes, "
            f"and a list of {versions:,}"
        )


if __name__ == "__main__":
    for case in sys.argv[1:] or ["rounds", "turns", "workspace"]:
        {"rounds": rounds, "turns": turns, "workspace": workspace}[case]()
