"""Random plain-Python workflows. A program is data, which a sync and an async workflow each carry out.

Every call takes a token and gives the next. A program is a list of `[label, kind, detail]`.
"""

import asyncio
import functools
import json
import os
import random
import time
import urllib.request
import uuid
from collections import defaultdict
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

import stretto
from stretto.durable.work import in_thread
from tests.chaos.effects import mix, token, tokens

QUIET = (
    ["step"] * 3 + ["equal"] * 3 + ["fail", "change", "sleep"]
)  # they leave nothing behind if they are cancelled
CALLS = [*QUIET, "step", "pooled", "prompt", "model", "model", "ask", "sleep", "map"]
RACES = ["first", "wait", "as_completed", "group"]
BLOCKS = ["parallel", "parallel", "inside", "run", *RACES]


def make(rng, label="p", depth=0, calls=CALLS, raced=QUIET):
    """`raced` are the calls that a race may cancel."""
    program = []
    for number in range(rng.randint(1, 2 if depth else 6)):
        blocks = BLOCKS if calls is not QUIET else ["parallel", *RACES]
        name, kind = f"{label}.{number}", rng.choice(calls + blocks * (depth < 2))
        if kind in ("parallel", *RACES):
            inner = raced if kind in RACES else calls
            detail = [make(rng, f"{name}.{n}", depth + 1, inner, raced) for n in range(rng.randint(2, 3))]
        elif kind in BLOCKS:
            detail = make(rng, name, depth + 1, calls, raced)
        else:
            detail = rng.choice([0.01, 1.2] if kind == "sleep" else [0, 0, 0.02, 0.2])
        program.append([name, kind, detail])
    return program


def expected(program, value):
    """Worked out without Stretto's help. Who wins a race is no part of it, and is audited instead."""
    for label, kind, detail in program:
        if kind == "parallel":
            value = token(*(expected(branch, value) for branch in detail))
        elif kind in ("inside", "run"):
            value = expected(detail, token(value) if kind == "run" else value)
        elif kind == "map":
            value = token(*(token("item", token(value, end)) for end in "ab"))
        elif kind not in ("sleep", "equal", *RACES):
            value = token({"prompt": "model", "model": "model", "ask": "person"}.get(kind, label), value)
    return value


def structure(rng):
    return msgspec.structs.replace(
        rng.choice([direct, awaiting]), pool=rng.choice(["prompt", "prompt", "code"])
    )


def _note(context, label, what, file="calls"):
    with open(f"{os.environ['CHAOS_TRACE']}.{file}", "a") as out:
        out.write(f"{context.run_id}:{context.task}:{label} {context.attempt} {what}\n")


def _met(context, what):
    """Notes an outcome in the order of its execution, unless a step had it, which a replay passes over."""
    if "#" not in context.idempotency_key:
        _note(context, "", f"{vars(context)['execution']}={what}", "order")


def _begin(context, sort):
    vars(context)["execution"] = uuid.uuid4().hex
    _note(context, sort, "began")


def effect(context: stretto.Context, label, value, seconds, fail):
    """Its nonce is different each time that it really runs."""
    _note(context, label, "ran")
    time.sleep(seconds)
    outcome = f"{token(label, value)} {uuid.uuid4().hex}"
    if fail:
        raise LookupError(outcome)
    return outcome


def nonce():
    time.sleep(random.choice([0, 0.01, 0.05]))
    return f"- {uuid.uuid4().hex}"


def change(context: stretto.Context, label, basket, till):
    """Of `basket` it has a copy. `till` cannot be copied."""
    basket["cents"] += 1
    till.cents += 1
    return effect(context, label, basket["value"], 0, False)


class Till:
    cents = 0


def _changed(context, label, outcome, basket, till):
    assert (basket["cents"], till.cents) == (0, 1)
    return _seen(context, label, outcome)


def _seen(context, label, outcome):
    value, nonce = outcome.split()
    _note(context, label, nonce)
    _met(context, f"{label}:{nonce}")
    return value


class Spoilt(Exception):
    pass


def _model(gateway, label, value):
    body = json.dumps({"model": "default", "messages": [{"role": "user", "content": f"{label} {value}"}]})
    headers = {"Authorization": f"Bearer {gateway.key}"}
    request = urllib.request.Request(f"{gateway.url}/chat/completions", body.encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["choices"][0]["message"]["content"]


@stretto.function
def each(item):
    return token("item", item)


def _direct(context: stretto.Context, program, value):
    for label, kind, detail in program:
        match kind:
            case "step" | "fail":
                try:
                    value = _seen(context, label, context.step(effect)(label, value, detail, kind == "fail"))
                except LookupError as error:
                    value = _seen(context, label, str(error))
            case "pooled":
                [value] = tokens(context.step(mix, pool="code")(label, value, detail))
            case "prompt":
                value = context.prompt(f"{label} {value}")
            case "model":
                value = _model(context.gateway, label, value)
            case "ask":
                value = context.ask(f"{label} {value}")
            case "sleep":
                context.sleep(detail)
            case "map":
                value = token(*context.map(each, [token(value, end) for end in "ab"], pool="prompt"))
            case "parallel":
                with ThreadPoolExecutor(len(detail)) as threads:
                    started = [threads.submit(_direct, context, branch, value) for branch in detail]
                value = token(*(future.result() for future in started))
            case "equal":
                _seen(context, label, context.step(nonce)())
            case "change":
                given = {"cents": 0, "value": value}, Till()
                value = _changed(context, label, context.step(change)(label, *given), *given)
            case "first" | "group":
                racers = {
                    f"b{n}": functools.partial(_direct, context, each, value) for n, each in enumerate(detail)
                }
                _met(context, context.first(**racers)[0])
            case "wait" | "as_completed":
                with ThreadPoolExecutor(2) as threads:
                    started = [threads.submit(_direct, context, branch, value) for branch in detail]
                    if kind == "wait":
                        done = futures.wait(started, return_when=futures.FIRST_COMPLETED).done
                    for future in done if kind == "wait" else futures.as_completed(started):
                        future.result()
                        _met(context, f"{label}:{started.index(future)}")
                for future in started:
                    future.result()
            case "inside":
                value = context.step(_direct)(detail, value)
            case "run":
                value = context.run(awaiting, {"program": detail, "given": value})
    return value


async def _awaiting(context: stretto.AsyncContext, program, value):
    for label, kind, detail in program:
        match kind:
            case "step" | "fail":
                try:
                    value = _seen(
                        context, label, await context.step(effect)(label, value, detail, kind == "fail")
                    )
                except LookupError as error:
                    value = _seen(context, label, str(error))
            case "pooled":
                [value] = tokens(await context.step(mix, pool="code")(label, value, detail))
            case "prompt":
                value = await context.prompt(f"{label} {value}")
            case "model":
                value = await asyncio.wrap_future(
                    in_thread(functools.partial(_model, context.gateway, label, value))
                )
            case "ask":
                value = await context.ask(f"{label} {value}")
            case "sleep":
                await context.sleep(detail)
            case "map":
                value = token(*await context.map(each, [token(value, end) for end in "ab"], pool="prompt"))
            case "parallel":
                value = token(
                    *await asyncio.gather(*(_awaiting(context, branch, value) for branch in detail))
                )
            case "equal":
                _seen(context, label, await context.step(nonce)())
            case "change":
                given = {"cents": 0, "value": value}, Till()
                value = _changed(context, label, await context.step(change)(label, *given), *given)
            case "first" | "wait" | "as_completed" | "group":
                await _race(context, label, kind, detail, value)
            case "inside":
                value = await context.step(_awaiting)(detail, value)
            case "run":
                value = await context.run(direct, {"program": detail, "given": value})
    return value


async def _race(context, label, kind, branches, value):
    async def racer(number):
        await _awaiting(context, branches[number], value)
        if kind == "group" and number == 0:
            raise Spoilt
        return number

    numbers = range(len(branches))
    if kind == "first":
        _met(context, (await context.first(**{f"b{n}": racer(n) for n in numbers}))[0])
    elif kind == "as_completed":
        for ended in asyncio.as_completed([racer(n) for n in numbers]):
            _met(context, f"{label}:{await ended}")
    elif kind == "wait":
        tasks = [asyncio.create_task(racer(n)) for n in numbers]
        done, pending = await asyncio.wait(tasks, timeout=0.5, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        _met(context, f"{label}:" + ",".join(str(task.result()) for task in done))
    else:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(racer(n)) for n in numbers]
        except* Spoilt:
            pass
        _met(context, f"{label}:" + ",".join(str(task.cancelled()) for task in tasks))


@stretto.workflow
def direct(context: stretto.Context, program: list, given: str) -> str:
    _begin(context, "sync")
    return _direct(context, program, token(*tokens(given)))


@stretto.workflow
async def awaiting(context: stretto.AsyncContext, program: list, given: str) -> str:
    _begin(context, "async")
    return await _awaiting(context, program, token(*tokens(given)))


def audit_order(trace, resumed=()):
    """Of any two executions of a function, one has had all that the other had, in the same order.

    A resume goes back to before what stopped the run, so the runs that were `resumed` are left out.
    """
    met, file = defaultdict(lambda: defaultdict(list)), Path(f"{trace}.order")
    for line in file.read_text().splitlines() if file.exists() else ():
        function, _, said = line.split()
        execution, _, what = said.partition("=")
        if function.partition(":")[0] not in resumed:
            met[function][execution].append(what)
    for function, executions in met.items():
        longest = max(executions.values(), key=len)
        for had in executions.values():
            assert had == longest[: len(had)], (
                f"{function} had its outcomes in two orders: {had} and {longest}"
            )
    return {"python_executions_compared": sum(len(each) - 1 for each in met.values())}


def audit(trace, unharmed=False):
    """Once a function has seen a step's outcome, no later attempt runs that step or sees another outcome."""
    notes, file = defaultdict(list), Path(f"{trace}.calls")
    for line in file.read_text().splitlines() if file.exists() else ():
        call, attempt, what = line.split()
        notes[call].append((int(attempt), what))
    counts = {"sync_workflows": 0, "async_workflows": 0, "python_steps": 0, "python_steps_replayed": 0}
    for call, said in notes.items():
        if said[0][1] == "began":
            counts[f"{call.rpartition(':')[2]}_workflows"] += 1
            continue
        seen = [(attempt, what) for attempt, what in said if what != "ran"]
        ran = [attempt for attempt, what in said if what == "ran"]
        assert len({nonce for _, nonce in seen}) <= 1, f"{call} was seen with two outcomes: {said}"
        assert not (ran and seen) or max(ran) <= min(seen)[0], f"the journalled step {call} ran again: {said}"
        assert not unharmed or len(ran) <= 1, f"{call} was started twice, with no crash: {said}"
        counts["python_steps"] += 1
        counts["python_steps_replayed"] += len(seen) > 1
    return counts
