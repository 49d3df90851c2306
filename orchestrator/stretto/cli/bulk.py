"""`stretto map`: a structure for each row of a table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import click

from stretto import Budget, MapTask, Run, StructureRunTask, Workflow
from stretto.cli import arguments, tables
from stretto.cli.maps import causes
from stretto.cli.maps import dollars as as_dollars
from stretto.cli.output import WAITING, note
from stretto.cli.runs import see_through
from stretto.cli.selection import owner_options
from stretto.client.options import RunOptions
from stretto.definitions.base import Structure, Task
from stretto.definitions.python import PythonWorkflow
from stretto.errors import DefinitionError
from stretto.graph import paths
from stretto.graph.compile import graph_of
from stretto.graph.validate import examine
from stretto_drivers.errors import StrettoError

ROWS = "rows"  # the map's id
TABLE, COLUMNS, GIVEN = "table rows", "table columns", "table inputs"  # names of the run's inputs


def _for_each_row(structure: Structure, columns: Sequence[str], given: Mapping[str, Any]) -> Task | Structure:
    """A row is the structure's `inputs` and its `args[0]`. One that is written for a map gets it as `item`."""
    graph = graph_of(structure)
    findings = examine(graph)
    if any("only inside a MapTask" in problem for problem in findings.problems):
        return structure
    if twice := given.keys() & set(columns):
        raise StrettoError(f'the input "{min(twice)}" is a column of the table too. Rename one.')
    if missing := findings.missing([*columns, *given], 1):
        raise DefinitionError([*missing, f"The table's columns are: {', '.join(columns)}."])
    references = [found for node in graph.walk() for found in node.own_references]
    named = {found.key for found in references if found.name == "inputs"}
    needed = {found.key for found in findings.wanted if found.name == "inputs"}
    takes_args = any(found.name == "args" for found in references)
    if isinstance(structure, PythonWorkflow):  # it refuses an input that is no parameter
        named = {None} if structure.parameters is None else set(structure.parameters)
        needed, takes_args = set(structure.required), False
    # A column's name is a person's text, so no template holds it.
    inputs = {name: f"{{{{ inputs['{GIVEN}'][{n}] }}}}" for n, name in enumerate(given)}
    for n, name in enumerate(columns):
        if name in named or None in named:
            fallback = "" if name in needed else " | default('')"
            inputs[name] = f"{{{{ item[inputs['{COLUMNS}'][{n}]]{fallback} }}}}"
    return StructureRunTask("row", structure, inputs, ["{{ item }}"] if takes_args else [])


def _outcomes(run: Run, count: int) -> tuple[dict[int, Any], dict[int, str]]:
    results = dict(run.results(ROWS))
    others = {paths.child_scope(ROWS, index): index for index in range(count) if index not in results}
    scopes = run._services.ledger.runs.scopes(run.id, list(others))
    errors = {
        index: error.message if name in scopes and (error := scopes[name].error) else "not run"
        for name, index in others.items()
    }
    return results, errors


def _share_or_count(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else int(text) if text.isdigit() else float(text)
    except ValueError:
        raise click.BadParameter("give a number of rows, or a share such as 0.02.") from None


@click.command("map")
@click.argument("file")
@click.argument("table", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="A .csv, .xlsx or .jsonl file."
)
@click.option(
    "--limit", type=click.IntRange(min=1), help="Run the first N rows, and project the cost of all."
)
@click.option("-i", "--input", "pairs", multiple=True, metavar="PAIR", help="An input that every row gets.")
@click.option("--max-failures", callback=_share_or_count, metavar="N", help="Stop past this count, or share.")
@click.option("--concurrency", type=click.IntRange(min=1), help="The most rows in flight.")
@click.option("--key", help="Running again with the same key follows the same run, and writes its rows.")
@click.option(
    "--reuse", metavar="RUN", help="Pay only for the rows that are new, changed or failed since RUN."
)
@owner_options
@arguments.budget_options
@arguments.local_option
def map_table(
    file: str,
    table: Path,
    output: Path,
    limit: int | None,
    pairs: tuple[str, ...],
    max_failures: float | None,
    concurrency: int | None,
    key: str | None,
    reuse: str | None,
    tokens: int | None,
    dollars: float | None,
    local: bool,
    **options: Unpack[RunOptions],
) -> int:
    """Run FILE for each row of TABLE, and write the rows with their results and errors."""
    tables.check_output(output, table)
    structure, given = arguments.read_structure(file), arguments.read_inputs(pairs)
    whole = tables.read_table(table)
    rows, columns = whole[:limit], tables.columns_of(whole)
    budget = None if tokens is None and dollars is None else Budget(tokens, dollars)
    with arguments.open_client(local) as client:
        structure = client._submitter.resolve(structure) if isinstance(structure, str) else structure
        body = _for_each_row(structure, columns, given)
        over = f"{{{{ inputs['{TABLE}'] }}}}"
        each = MapTask(ROWS, over, body, concurrency, max_failures, on_error="collect")
        shared = given if body is structure else {COLUMNS: columns, GIVEN: list(given.values())}
        job, inputs = Workflow(structure.name, [each]), {**shared, TABLE: rows}
        run = client.submit(job, inputs, (), key, budget, reuse, **options)
        note(f"run {run.id}")
        if not see_through(run, local):
            return WAITING
        results, errors = _outcomes(run, len(rows))
        again = f"--reuse {run.id}"
        try:
            tables.write_table(output, tables.with_outcomes(rows, results, errors))
        except StrettoError as error:
            raise StrettoError(f"{error} With {again}, no row is paid for again.") from None
        spent = run.progress(ROWS)
        cost = as_dollars(spent.dollars)
        note(f"Wrote {output}: {len(results):,} of {len(rows):,} rows succeeded, for {cost}.")
        for line in causes(run.failures()):
            note(line)
        if len(rows) < len(whole) and spent.projected_dollars is not None:
            projected = as_dollars(spent.projected_dollars * len(whole) / len(rows))
            note(f"All {len(whole):,} rows would cost about {projected}.")
        if len(results) < len(whole):
            note(f"With {again}, only the other rows are paid for.")
        run.result()  # raises if the map itself was stopped
    return 0
