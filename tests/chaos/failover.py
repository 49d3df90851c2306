"""The chaos harness under Sentinel or in cluster mode, losing the primary again and again. `make failover`."""

import argparse
import contextlib
import functools
import itertools
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from stretto import AnswerRefused, Budget, PromptTask, RunNotFound, UserInputTask, Workflow
from tests.chaos.faults import Faults
from tests.chaos.harness import run_chaos
from tests.support.cluster import until
from tests.support.provider import Reply
from tests.support.redis_cluster import RedisCluster
from tests.support.sentinel import SentinelGroup

WAYS = ("cut off", "killed", "frozen")
OVER = "series of failovers"
BUDGET, CALL = 600, (20, 30)  # tokens
ASKS = Workflow("asks", [UserInputTask("question", "Go on?")])
SPENDS = Workflow(
    "spends",
    [PromptTask(f"t{n}", f"spend {{{{ inputs.label }}}} {n}", max_tokens=CALL[1]) for n in range(20)],
)


class Failovers(Faults):
    """Beside the random graphs, a witness submits, answers and cancels, and notes what was acknowledged."""

    def __init__(self, group, failovers, *arguments):
        super().__init__(*arguments)
        self.group, self.failovers = group, failovers
        self.billed = []  # the label of each call that the provider answered for a run with a budget

    def _processes(self):
        """Workers are left alone."""

    def _fail_over(self):
        for number, how in zip(range(self.failovers), itertools.cycle(WAYS), strict=False):
            if self.calm.wait(self.rng.uniform(1.5, 3)):
                return
            with self.group.losing_primary(how, lagging=number % 2):
                self.counts[f"primary {how}"] += 1
        self.group.await_health()

    def answer(self, request):
        if not request.prompt.startswith("spend "):
            return super().answer(request)
        self.billed.append(request.prompt.split()[1])
        return Reply("spent", usage=CALL)

    @contextlib.contextmanager
    def raging(self):
        with ThreadPoolExecutor(2) as threads, super().raging():
            witness, failing = threads.submit(self._witness), threads.submit(self._fail_over)
            failing.add_done_callback(lambda _: self.counts.update([OVER]))
            yield
        failing.result()
        self._verify(witness.result())

    def _witness(self):
        """For each run that it submitted, the end that it was promised."""
        client, promised, waiting = self.cluster.client, {}, []
        for number in itertools.count():
            if self.calm.wait(0.2):
                break
            with losing_nothing():
                waiting.append(client.submit(ASKS))
                if number % 5 == 0:
                    promised[client.submit(SPENDS, {"label": number}, budget=Budget(BUDGET))] = "failed", None
                for run in waiting[:-3]:
                    if len(promised) % 3 == 0:
                        run.cancel()
                        promised[run] = "cancelled", None
                    for question in run.questions():
                        with contextlib.suppress(AnswerRefused):  # the question itself was not yet safe
                            run.answer(question.id, f"no {number}")
                            promised[run] = "succeeded", f"no {number}"
                waiting = [run for run in waiting if run not in promised]
        for run in waiting:
            run.cancel()
        return promised | dict.fromkeys(waiting, ("cancelled", None))

    def _verify(self, promised):
        for run, (status, result) in promised.items():
            with losing_nothing():
                found = until(lambda run=run: (now := run.status()) != "running" and now, 120)
                assert found == status, (
                    f"something acknowledged was lost: run {run.id} is {found}, not {status}: "
                    f"{[entry[:2] for entry in self.cluster.services.ledger.runs.all_events(run.id)]}"
                )
                assert result is None or run.result() == result, "something acknowledged was lost: an answer"
            self.counts[f"witnessed {status}"] += 1
        most = max(Counter(self.billed).values(), default=0) * sum(CALL)
        assert 0 < most <= BUDGET, f"a budget of {BUDGET} was billed {most}"


class SlotFailovers(Failovers):
    """In a Redis Cluster, the slot's primary is killed each time. Halfway, the slot moves to another shard."""

    def _fail_over(self):
        for number in range(self.failovers):
            if number == self.failovers // 2:
                self.calm.wait(2)
                self.group.move_slot(seconds=1.5 * self.cluster.config.lease)
                self.counts["slot moved"] += 1
            self.group.await_health()
            if self.calm.wait(self.rng.uniform(1.5, 3)):
                return
            with self.group.losing_primary("killed"):
                self.counts["primary killed"] += 1
        self.group.await_health()


@contextlib.contextmanager
def losing_nothing():
    try:
        yield
    except RunNotFound as error:
        raise AssertionError(f"something acknowledged was lost: {error}") from None


def run_failovers(home, failovers, seed, replicas=None, cluster_mode=False):
    servers, faults = (RedisCluster, SlotFailovers) if cluster_mode else (SentinelGroup, Failovers)
    with servers(Path(home) / "servers") as group, losing_nothing():
        storm = functools.partial(faults, group, failovers)
        settings = {"redis_url": group.url, "replicas": replicas}
        return run_chaos(home, 1, seed, ["replies"], size=8, until=[OVER], storm=storm, settings=settings)


if __name__ == "__main__":
    import tests.conftest  # noqa: F401  for the environment that it sets

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--failovers", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replicas", type=int)
    parser.add_argument("--cluster-mode", action="store_true")
    parser.add_argument("--home", help="A folder in which to keep the logs.")
    started = time.monotonic()
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        happened = run_failovers(
            options.home or folder, options.failovers, options.seed, options.replicas, options.cluster_mode
        )
    print(f"Every promise held, in {time.monotonic() - started:.0f} s:")
    print(*(f"{count:8} {what}" for what, count in sorted(happened.items())), sep="\n")
