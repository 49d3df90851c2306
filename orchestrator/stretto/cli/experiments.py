"""`stretto fork`, `eval`, `backtest`, `report`, `export` and `score`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from stretto import Client, Judge, Run
from stretto.cli import arguments, tables
from stretto.cli.output import FAILED, as_json, note, say, table
from stretto.cli.runs import finish, see_through
from stretto.cli.selection import Filters, filter_options, owner_options
from stretto.client.experiments import CONCURRENCY, ExperimentOptions
from stretto.experiments.report import Report

SHOWN_CASES = 10

Words = tuple[str, ...]


def _experiment_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option("--judge", metavar="CRITERION", help="Score by whether a model finds this met."),
        click.option("--judge-model", default="default", help="The judge's alias."),
        click.option("--score", "function", metavar="FUNCTION", help="Score by this registered function."),
        click.option("--stop-early", is_flag=True, help="End once the verdict is sure."),
        click.option("--concurrency", type=click.IntRange(min=1), default=CONCURRENCY, help="Cases at once."),
        arguments.budget_options,
        arguments.local_option,
        arguments.json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _options(
    judge: str | None,
    judge_model: str,
    function: str | None,
    tokens: int | None,
    dollars: float | None,
    **rest: Any,
) -> ExperimentOptions:
    if judge and function:
        raise click.UsageError("give either --judge or --score.")
    score = Judge(judge, judge_model) if judge else function
    options: ExperimentOptions = {"score": score, "budget": arguments.budget_of(tokens, dollars), **rest}  # type: ignore[typeddict-item]
    return options


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("file", required=False)
@click.option(
    "--at", metavar="STEP", help='The step, or the call such as "agent#3", from which to run again.'
)
@click.option(
    "--output", "outputs", multiple=True, metavar="PAIR", help="step=text or step:=JSON: its output."
)
@arguments.input_options
@arguments.budget_options
@arguments.local_option
@arguments.json_option
def fork(
    run_id: str,
    file: str | None,
    at: str | None,
    outputs: Words,
    pairs: Words,
    private: Words,
    args: Words,
    tokens: int | None,
    dollars: float | None,
    local: bool,
    json_output: bool,
) -> int:
    """Run RUN again, as FILE defines it now. What is unchanged comes from its record."""
    structure = arguments.read_structure(file) if file else None
    with arguments.open_client(local) as client:
        started = client.fork(
            run_id,
            structure=structure,
            at=at,
            outputs=arguments.read_inputs(outputs),
            inputs=arguments.read_inputs(pairs, private),
            args=args or None,
            budget=arguments.budget_of(tokens, dollars),
        )
        note(f"run {started.id}")
        return finish(started, local, json_output)


@click.command("eval")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.argument("rows", metavar="TABLE", type=click.Path(path_type=Path))
@click.option("--expected", metavar="COLUMN", help="The column with the right answer.")
@click.option("--repeats", type=click.IntRange(min=1), default=1, help="Runs of each version for each row.")
@owner_options
@_experiment_options
def evaluate(
    files: Words,
    rows: Path,
    expected: str | None,
    repeats: int,
    local: bool,
    json_output: bool,
    **options: Any,
) -> int:
    """Run each FILE on each row of TABLE, and compare the last with the first. Exits 1 if it is worse."""
    if len(set(files)) < len(files):
        raise click.UsageError("a FILE is named twice. To see one version's noise, copy it.")
    versions, cases = (
        {file: arguments.read_structure(file) for file in files},
        tables.read_table(rows, warn=note).data.values(),
    )
    with arguments.open_client(local) as client:
        started = client._experiments.evaluate(versions, cases, expected, repeats, _options(**options))
        return _report(client, started, local, json_output)


@click.command()
@click.argument("file")
@click.option("--limit", type=click.IntRange(min=1), default=200, help="How many runs, newest first.")
@filter_options
@_experiment_options
def backtest(file: str, limit: int, filters: Filters, local: bool, json_output: bool, **options: Any) -> int:
    """Put the recorded decisions of the runs that match, by default those of FILE's name, to FILE.

    Exits 1 if it is worse.
    """
    structure = arguments.read_structure(file)
    wanted = {"name": structure if isinstance(structure, str) else structure.name, **filters}
    with arguments.open_client(local) as client:
        runs = [run.id for run in client.runs(limit, **wanted)]
        return _report(
            client, client._experiments.backtest(structure, runs, _options(**options)), local, json_output
        )


@click.command()
@click.argument("run_id", metavar="RUN")
@arguments.local_option
@arguments.json_option
def report(run_id: str, local: bool, json_output: bool) -> int:
    """Show the report of an evaluation or a backtest."""
    with arguments.open_client(local) as client:
        return _show(client.report(run_id), json_output)


def _report(client: Client, started: Run, local: bool, json_output: bool) -> int:
    note(f"run {started.id}")
    see_through(started, local)
    return _show(client.report(started), json_output)


def _show(found: Report, json_output: bool) -> int:
    say(as_json(found) if json_output else f"{found}\n{_cases(found)}".rstrip())
    return FAILED if found.verdict == "worse" else 0


def _cases(found: Report) -> str:
    names = list(found.dollars)
    differing = [case for case in found.cases if case.difference or case.changed or case.errors]
    rows = [
        [
            case.source or f"row {case.index + 1}",
            *(
                f"{case.runs.get(name, '')} {case.errors.get(name) or case.scores.get(name, '')}"
                for name in names
            ),
            "" if case.changed is None else f"{case.changed:.0%}",
        ]
        for case in differing[:SHOWN_CASES]
    ]
    return "\n" + table([["CASE", *names, "" if found.changed is None else "CHANGED"], *rows]) if rows else ""


@click.command()
@click.argument("run_id", metavar="RUN")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--private", is_flag=True, help="Let its private data into the file too.")
@arguments.local_option
def export(run_id: str, file: Path, private: bool, local: bool) -> None:
    """Write RUN's record to FILE, for stretto.testing.replay."""
    with arguments.open_client(local) as client:
        client.get(run_id).export(file, private=private)


@click.command(context_settings={"ignore_unknown_options": True})  # for a value below zero
@click.argument("run_id", metavar="RUN")
@click.argument("name")
@click.argument("value", type=float)
@click.option("--by", help="Who gives it.")
@arguments.local_option
def score(run_id: str, name: str, value: float, by: str | None, local: bool) -> None:
    """Give RUN a score."""
    with arguments.open_client(local) as client:
        client.get(run_id).score(name, value, by=by)
