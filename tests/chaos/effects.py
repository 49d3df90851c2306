"""What chaos workers load: functions that leave a trace, and the faults that only a worker can inject."""

import hashlib
import os
import random
import re
import signal
import time
import uuid
from contextlib import suppress

import redis

import stretto
from stretto.ledger.connection import scripts
from stretto.ledger.connection.connection import Connection
from stretto.ledger.runs.moves import Moves

LATER = "chaos.later"  # a function that only new workers have


def tokens(value):
    return re.findall(r"<[0-9a-f]{10}>", str(value))


def token(*parts):
    """Depends on every token that went in, and on their order."""
    return f"<{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:10]}>"


def trace(*words):
    with open(os.environ["CHAOS_TRACE"], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


@stretto.function
def mix(label, given, seconds, context: stretto.Context):
    trace("ran", context.run_id, context.task, context.attempt, context.idempotency_key)
    time.sleep(seconds)
    return f"{token(label, *tokens(given))} by attempt {context.attempt}"


def later(label, given, seconds, context: stretto.Context):
    return mix(label, given, seconds, context)


@stretto.function
def stamp(nonce: str) -> str:
    """A tool whose result is different each time that it really runs."""
    time.sleep(0.05)
    return uuid.uuid4().hex


@stretto.function
def pay(nonce: str) -> str:
    """A tool that must never run without an approval of these very arguments."""
    trace("paid", nonce)
    return stamp(nonce)


@stretto.function
def refuse_some(label, given, seconds, bad, context: stretto.Context):
    if any(token in bad for token in tokens(given)[:1]):
        raise ValueError("a bad row")
    return mix(label, given, seconds, context)


@stretto.function
def note_end(summary: stretto.RunSummary, context: stretto.Context):
    trace("ended", summary["id"], context.task, summary["status"])


def _lose_replies(share):
    do = Connection.do

    def lossy(self, action, timeout=None, **options):
        def once(client):
            reply = action(client)
            if timeout is None and random.random() < share:
                trace("lost")
                raise redis.ConnectionError("the reply was lost")
            return reply

        return do(self, once, timeout, **options)

    Connection.do = lossy


def _die_between_slices(armed):
    """Slices of a few records, so that small graphs have long moves. Whoever takes the file `armed` dies in one."""
    _cut_out("room = 300", "room = 6")
    _cut_out("SHARE = 150", "SHARE = 20")
    proceed = Moves.proceed

    def mortal(*args):
        with suppress(FileNotFoundError):
            os.unlink(armed)
            os.kill(os.getpid(), signal.SIGKILL)
        return proceed(*args)

    Moves.proceed = mortal


def _cut_out(old, new):
    read = scripts.read
    scripts.read = lambda file: [line._replace(text=line.text.replace(old, new)) for line in read(file)]


if "CHAOS_TRACE" in os.environ:
    _lose_replies(float(os.environ["CHAOS_LOST_REPLIES"]))
    if not os.environ.get("CHAOS_OLD"):
        stretto.function(name=LATER)(later)
    if os.environ["CHAOS_ARMED"]:
        _die_between_slices(os.environ["CHAOS_ARMED"])
    if os.environ["CHAOS_WITHOUT"] == "fence":
        _cut_out(" and step.fence == fence", "")
    if os.environ["CHAOS_WITHOUT"] == "reaper":
        _cut_out("if request.reap then", "if false then")
