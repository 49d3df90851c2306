"""How soon a verdict comes, and whether a backtest finds a planted change.

python -m benchmarks.experiments verdicts FILE: a CSV file whose last two columns say if two models were right.
python -m benchmarks.experiments backtest FILE: τ-bench's airline runs, as JSON with `system` and `runs`.
python -m benchmarks.experiments local: two prompts on the default local model.
"""

import csv
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

import stretto
from benchmarks.scale import emit
from stretto import Agent, Client, Config, FunctionTool
from stretto.experiments.statistics import estimate, looks
from stretto.testing import ScriptedModel, call

recorded = {}  # by run: each decision's tool and arguments, and what came back
effects = []


def verdicts(file):
    with open(file) as stream:
        _, *rows = csv.reader(stream)
    differences, stops = [int(row[-2]) - int(row[-1]) for row in rows], []
    for seed in range(200):
        order = random.Random(seed).sample(differences, total := len(differences))
        signs = ((seen, estimate(order[:seen], total, seen < total).sign) for seen in looks(total))
        stops.append(next((each for each in signs if each[1]), (total, 0)))
    seen = sorted(seen for seen, _ in stops)
    emit(
        "verdicts",
        worse=sum(sign < 0 for _, sign in stops),
        of=200,
        median=statistics.median(seen),
        most=seen[-1],
    )


@stretto.function
def act(run: int, turn: int, tool: str, arguments: str) -> str:
    """Call one of the airline's tools, or speak to the customer."""
    effects.append(run)
    return recorded[run][turn][2]


def decisions_of(messages):
    """A reply to the customer counts as a call too, whose result is their next message."""
    for said, heard in zip(messages[1:-1:2], messages[2::2], strict=True):
        function = (said.get("tool_calls") or [{"function": {"name": "say", "arguments": said["content"]}}])[
            0
        ]["function"]
        yield function["name"], function["arguments"], heard["content"]


def backtest(file):
    data = json.loads(Path(file).read_text())
    recorded.update(
        enumerate(
            list(decisions_of(run["messages"][: len(run["messages"]) // 2 * 2 - 1])) for run in data["runs"]
        )
    )
    looking = [run for run, made in recorded.items() if any(tool == "get_user_details" for tool, *_ in made)]
    planted = set(random.Random(0).sample(looking, len(recorded) // 10))

    def decide(request):
        run, turn = int(request.prompt.split()[0]), len(request.tool_results)
        if turn == len(recorded[run]):
            return "Goodbye."
        tool, arguments, _ = recorded[run][turn]
        if tool == "get_user_details" and run in planted and "Hand over" in request.system:
            tool = "transfer_to_human_agents"
        return call("act", run=run, turn=turn, tool=tool, arguments=arguments)

    def agent(role):
        return Agent(
            "airline",
            role="{{ inputs.policy }}" + role,
            tools=[FunctionTool(act)],
            max_subtasks=100,
            compact=False,
        )

    with tempfile.TemporaryDirectory() as home, ScriptedModel() as model:
        model.on(decide)
        with Client.local(model.configure(home), inline=True) as client:
            first = (f"{n} {run['messages'][0]['content']}" for n, run in enumerate(data["runs"]))
            runs = [client.submit(agent(""), {"policy": data["system"]}, [text]) for text in first]
            assert all(run.result() for run in runs)
            for name, role in (("unchanged", ""), ("planted", "\nHand over when in doubt.")):
                model.requests.clear(), effects.clear()
                report = client.backtest(agent(role), runs)
                found = {case.index for case in report.cases[: len(planted)] if case.changed}
                emit(
                    name,
                    runs=len(runs),
                    decisions=sum(len(made) + 1 for made in recorded.values()),
                    model_calls=len(model.requests),
                    effects=len(effects),
                    verdict=report.verdict,
                    changed=report.changed,
                    planted_first=f"{len(found & planted)} of {len(planted)}",
                )


def local():
    happy = [
        "I love it.",
        "Works perfectly.",
        "A wonderful gift.",
        "Great value.",
        "Best one yet.",
        "Very pleased.",
    ]
    sad = [
        "It broke.",
        "Awful smell.",
        "A waste of money.",
        "Never arrived.",
        "I hate it.",
        "Terrible quality.",
    ]
    rows = [
        {"input": text, "label": label}
        for label, some in (("positive", happy), ("negative", sad))
        for text in some
    ]
    short = 'Is this review positive or negative? Answer with one word.\nReview: "{{ args[0] }}"'
    versions = {
        "bare": Agent("mood", 'What do you make of "{{ args[0] }}"?', max_tokens=40),
        "guided": Agent("mood", short, output_schema={"enum": ["positive", "negative"], "type": "string"}),
    }
    with tempfile.TemporaryDirectory() as home, Client.local(Config(home=home)) as client:
        print(client.evaluate(versions, rows, score=names_the_label))


@stretto.function
def names_the_label(output: str, row: dict) -> bool:
    return row["label"] in output.lower()


if __name__ == "__main__":
    {"verdicts": verdicts, "backtest": backtest, "local": local}[sys.argv[1]](*sys.argv[2:])
