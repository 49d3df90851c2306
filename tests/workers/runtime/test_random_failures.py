"""Seeded random graphs whose steps fail, wait and time out, cancelled and resumed at random moments."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import stretto
from stretto import (
    BranchTask,
    Flow,
    MapTask,
    StructureRunTask,
    TaskGroup,
    UserInputTask,
    Workflow,
)
from stretto.ledger.schema import keys
from tests.support.functions import step

SETTINGS = {"resend_after": 20}  # so that only a lost message is sent again, and not one that a stall held up
SEEDS = range(24)
ENDED = ("succeeded", "failed", "cancelled")
ODD_IDS = ["7", "a|b", "two words", "é%d", "[x", "0"]


@stretto.function
def shaky(context: stretto.Context, given, failures, passing, seconds):
    time.sleep(seconds)
    if context.attempt <= failures:
        raise stretto.PassingError("not yet") if passing else ValueError("not yet")
    return [context.task, len(str(given))]


class Maker:
    """The same seed gives the same graph, with or without its faults."""

    def __init__(self, seed, faulty):
        self.random = random.Random(seed)
        self.faulty = faulty

    def chance(self, odds):
        return self.random.random() < odds

    def timeout(self):
        return 1 if self.chance(0.2) and self.faulty else None

    def structure(self, depth):
        count = self.random.randint(1, 6 if depth == 0 else 3)
        ids = self.random.sample([*ODD_IDS, "a", "b", "c"], count)
        if self.chance(0.2):
            nexts = zip(ids, [*ids[1:], None], strict=True)
            return Flow("f", [self.task(i, depth, next=to) for i, to in nexts], timeout=self.timeout())
        tasks = [
            self.task(task_id, depth, after=[i for i in ids[:n] if self.chance(0.4)])
            for n, task_id in enumerate(ids)
        ]
        if count > 2 and self.chance(0.3):
            tasks.append(BranchTask("fork", options=ids[-2:], choose=ids[-1], pool="prompt"))
        return Workflow("w", tasks, fail_fast=self.chance(0.5), timeout=self.timeout())

    def task(self, task_id, depth, **options):
        kinds = ["step"] * 4 + ["question"] + ["map", "group", "structure", "structure"] * (depth < 2)
        kind = self.random.choice(kinds)
        if kind == "step":
            return self.leaf(task_id, 0.3, **options)
        options["timeout"] = self.timeout()
        if kind == "question":
            return UserInputTask(task_id, "Well?", **options)
        if kind == "group":
            return TaskGroup(task_id, [self.task(i, depth + 1) for i in ("g", "1")], **options)
        if kind == "structure":
            return StructureRunTask(task_id, self.structure(depth + 1), **options)
        if depth == 0 and self.chance(0.15):  # wide enough to share messages
            return MapTask(task_id, list(range(66)), self.leaf("m", 0.3), **options)
        body = self.structure(depth + 1) if self.chance(0.5) else self.task("m", depth + 1)
        window = self.random.choice([None, 1, 2])
        return MapTask(task_id, list(range(self.random.randint(0, 3))), body, concurrency=window, **options)

    def leaf(self, task_id, odds, **options):
        failures = self.chance(odds) * self.random.randint(1, 2) * self.faulty
        seconds = self.random.choice([0, 0, 0.03]) * self.faulty
        behaviour = {"failures": failures, "passing": self.chance(0.3), "seconds": seconds}
        after = options.pop("after", ())
        return step(task_id, shaky, options=options, after=after, given="{{ parent_outputs }}", **behaviour)


def unfinished(run):
    return str(
        [(t.path, t.state, t.attempts, t.error) for t in run.tasks().values() if t.state != "succeeded"]
    )


def see_through(run, dice, cancels):
    """Answer, cancel and resume until the run succeeds. The first questions may be left to time out."""
    deadline, answer_from = time.monotonic() + 90, time.monotonic() + 1.2 * (cancels and dice.random() < 0.5)
    while (status := run.status()) != "succeeded":
        assert time.monotonic() < deadline, unfinished(run)
        if status in ENDED:
            assert not {task.state for task in run.tasks().values()} & {"pending", "running", "waiting"}
            run.resume()
        elif cancels and dice.random() < 0.1:
            cancels -= 1
            run.cancel()
            assert run.status() in ENDED
            continue
        elif status == "waiting" and time.monotonic() > answer_from:
            for question in run.questions():
                try:
                    run.answer(question.id, "yes")
                except stretto.AnswerRefused:  # it has just been cancelled, or has timed out
                    break
        time.sleep(0.03)
    return run.result()


def test_resuming_ends_in_the_result_of_a_run_without_faults_and_repeats_nothing(client, cluster):
    def check(seed):
        dice = random.Random(seed)
        expected = see_through(client.submit(Maker(seed, False).structure(0)), dice, 0)
        run = client.submit(Maker(seed, True).structure(0))
        assert see_through(run, dice, 4) == expected, seed
        done, ends = set(), Counter()
        for event in run.events():
            assert event.task not in done, (seed, event)
            if event.type in ("task_succeeded", "task_skipped"):
                done.add(event.task)
            elif event.type == "run_resumed":
                ends.clear()
            elif event.type.endswith(("_failed", "_cancelled")):
                ends[event.task] += 1
                assert ends[event.task] == 1, (seed, event)
        assert {scope.active for scope in cluster.services.ledger.runs.scopes(run.id).values()} == {0}, seed
        assert not cluster.redis.exists(
            *(keys.run(run.id, part) for part in ("live", "stopped", "questions"))
        )

    with ThreadPoolExecutor(10) as threads:
        list(threads.map(check, SEEDS))
    assert not cluster.redis.exists("{stretto}:leases", "{stretto}:timers")
    assert not cluster.redis.keys("{stretto}:due:*")
    assert cluster.redis.hmget(keys.COUNTERS, "resends", "recoveries") == [None, None]
