"""Any order of moves keeps the invariants, and leaves a run that can still succeed."""

import contextlib
import re

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from stretto.ledger.connection import scripts
from stretto.ledger.protocol import Attempt
from stretto.ledger.runs import moves, pages
from tests.support.invariants import check_ledger
from tests.support.moves import HandRun, check_story, forget_scripts, workflow

SHAPES = st.builds(
    lambda tasks, fail_fast, on_end: workflow(*tasks, fail_fast=fail_fast, on_end=on_end),
    st.sampled_from([["a"], ["a", "b a"], ["a", "b", "c a b"], ["a", "b a", "c a", "d b c"]]),
    st.booleans(),
    st.sampled_from([None, None, "tests.support.functions.give"]),
)
# Shrinking a failure takes many minutes.
SETTINGS = settings(max_examples=40, stateful_step_count=30, phases=[Phase.generate])
PICK = st.integers(0, 20)


class Moves(RuleBasedStateMachine):
    def __init__(self, cluster):
        super().__init__()
        self.redis, self.ledger = cluster.redis, cluster.services.ledger
        cluster.empty()
        self.attempts = []  # every one ever made, so that stale ones write too
        self.committed = {}

    @initialize(shape=SHAPES)
    def start(self, shape):
        self.run = HandRun(self.ledger, shape)
        self.claim(0, False)

    def having(self, state):
        return sorted(path for path, found in self.run.states().items() if found == state)

    def attempt(self, pick):
        return self.attempts[-1 - pick % min(len(self.attempts), 4)]

    @rule(pick=PICK, dies=st.booleans())
    def claim(self, pick, dies):
        if ready := self.having("ready"):
            request = self.run.request(
                ready[pick % len(ready)], 1 if dies else 60_000, tolerant=pick % 3 == 2
            )
            if step := self.run.moves.claim(self.run.id, request).claim.step:  # or it is being halted
                self.attempts.append(Attempt(self.run.id, request.path, step.fence))

    @rule(pick=PICK)
    def commit(self, pick):
        attempt = self.attempt(pick)
        output = b"-%d" % attempt.fence
        if self.run.commit(attempt, output).outcome == "ok":
            assert self.committed.setdefault(attempt.path, output) == output

    @rule(pick=PICK)
    def fail(self, pick):
        self.run.fail(self.attempt(pick))

    @rule(pick=PICK)
    def delay(self, pick):
        self.run.moves.delay(self.attempt(pick), 0)

    @rule(pick=PICK, timeout=st.sampled_from([None, 0.001]))
    def ask(self, pick, timeout):
        self.run.ask(self.attempt(pick), timeout)

    @rule(pick=PICK, body=SHAPES, total=st.integers(1, 3), timeout=st.sampled_from([None, None, 0.001]))
    def map(self, pick, body, total, timeout):
        attempt = self.attempt(pick)
        if not self.run.step(attempt.path).children:
            self.run.map(attempt, body, total, window=2, timeout=timeout, collect=[None, 0, 1, 3][pick % 4])

    @rule()
    def answer(self):
        for question in self.ledger.runs.questions(self.run.id):
            self.run.moves.answer(self.run.id, question.id, "yes")

    @rule()
    def tick(self):
        self.run.tick(max_crashes=2)

    @rule()
    def cancel(self):
        self.run.moves.make("cancel", moves.Result, {"run": self.run.id})

    @rule()
    def resume(self):
        with contextlib.suppress(moves.StillEnding):
            self.run.moves.resume(self.run.id, {})

    @invariant()
    def holds(self):
        check_ledger(self.redis)
        assert all(self.run.output(path) == output for path, output in self.committed.items())

    def teardown(self):
        for _ in range(300):
            if not self.attempts or self.run.status() == "succeeded":
                return check_story(self.redis)
            while len(self.attempts) > 1:
                self.run.commit(self.attempts.pop())
            self.run.commit(self.attempts[0])
            self.answer()
            self.tick()
            self.resume()
            for pick in range(len(self.having("ready"))):
                self.claim(pick, False)
        raise AssertionError(f"the run cannot finish: {self.run.states()}")


def test_moves_in_any_order(bare):
    run_state_machine_as_test(lambda: Moves(bare), settings=SETTINGS)


@pytest.fixture
def thin_slices(bare):
    """Each script stops after a record or two, and only ticks go on with it."""
    read = scripts.read

    def cramped(file):
        return [
            line._replace(text=re.sub(r"^(room|local SHARE) = \d+", r"\1 = 3", line.text))
            for line in read(file)
        ]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripts, "read", cramped)
        patch.setattr(pages, "PAGE", 1)
        patch.setattr(moves, "SLICES", 0)
        forget_scripts()
        yield
    forget_scripts()


def test_moves_in_any_order_between_the_slices_of_others(bare, thin_slices):
    run_state_machine_as_test(lambda: Moves(bare), settings=SETTINGS)
