"""Commands that look at a definition without running it."""

import contextlib
from collections.abc import Iterator

import click

from stretto import Client
from stretto.cli import arguments
from stretto.cli.deploys import check_runs
from stretto.cli.output import as_json, note, say, table
from stretto.config import Config, load_config
from stretto.definitions import functions, imports
from stretto.errors import ClusterError, DefinitionError
from stretto.graph.catalogue import Alias, Catalogue, WorkerInfo
from stretto.graph.compile import Graph
from stretto.graph.planner import Canvas, Link, Start, plan
from stretto.graph.prepare import Prepared, prepare
from stretto.graph.privacy import privacy_problems
from stretto_drivers.registry import with_defaults

DEFAULT_ALIASES = ("default", "embedding", "image", "speech", "transcription")


def _prepare(file: str, config: Config) -> Prepared:
    imports.load(config.imports)
    with Client(config) as client:
        return prepare(arguments.read_structure(file), client._submitter.resolve)


def _catalogue(prepared: Prepared, config: Config) -> Catalogue:
    """The cluster's; or, with no worker up, what one would offer under this configuration."""
    with Client(config) as client, contextlib.suppress(ClusterError):
        client._services.ledger.connect()
        if (live := client._services.ledger.roster.catalogue()).workers:
            return live
    aliases = {name: Alias.of(model) for name, model in with_defaults(config.models).items()}
    names = set(functions.registered)
    # The cluster that will run it may have these, with no trace of them on this machine.
    for name in {name for _, name in prepared.findings.aliases if name in DEFAULT_ALIASES} - aliases.keys():
        note(f'warning: the alias "{name}" is not configured here.')
        aliases[name] = Alias("", "", trusted=True)
    for name in () if config.imports else {name for _, name in prepared.findings.functions} - names:
        note(f'warning: the function "{name}" was not checked, for `imports` is empty here.')
        names.add(name)
    return Catalogue([WorkerInfo("", sorted(prepared.graph.pools), 0, aliases, sorted(names), {})])


@click.command()
@click.argument("file")
@arguments.input_options
@click.option("--runs", is_flag=True, help="Replay the unfinished runs against FILE's code, with no effect.")
@arguments.json_option
def check(
    file: str,
    pairs: tuple[str, ...],
    private: tuple[str, ...],
    args: tuple[str, ...],
    runs: bool,
    json_output: bool,
) -> None:
    """Validate FILE. With any input or argument given, check that none is missing.

    With --runs, name each unfinished run that would be blocked under this code, and exit 1 if there is one.
    """
    config = load_config()
    if runs:
        return check_runs(file, config, json_output)
    prepared = _prepare(file, config)
    inputs = arguments.read_inputs(pairs, private) if pairs or args else None
    catalogue = _catalogue(prepared, config)
    prepared.check(inputs, len(args), catalogue)
    if leaks := privacy_problems(prepared.graph, inputs or {}, args, catalogue):
        raise DefinitionError(leaks)
    graph, findings = prepared
    needs = sorted({str(found).strip("{} ") for found in findings.wanted})
    if json_output:
        report = {"name": graph.structure.name, "tasks": list(graph.nodes), "pools": sorted(graph.pools)}
        return say(as_json(report | {"needs": needs, "warnings": findings.warnings}))
    for warning in findings.warnings:
        note(f"warning: {warning}")
    wanted = f" It needs {', '.join(needs)}." if needs else ""
    return say(f'"{graph.structure.name}" is valid: {len(graph.nodes)} task(s).{wanted}')


@click.command("plan")
@click.argument("file")
@click.option("--mermaid", is_flag=True, help="Print the graph as a Mermaid flowchart.")
def show_plan(file: str, mermaid: bool) -> None:
    """Show FILE's graph, and the chords and chains that it runs as."""
    prepared = _prepare(file, load_config())
    prepared.check(None, 0, Catalogue())
    say("\n".join((_mermaid if mermaid else _text)(prepared.graph)))


def _edges(graph: Graph) -> Iterator[tuple[str, str]]:
    for node in graph.nodes.values():
        targets = [node.task.next, *node.task.choices()] if graph.flow else node.children
        yield from ((node.id, target) for target in targets if target and target in graph.nodes)


def _text(graph: Graph) -> Iterator[str]:
    before: dict[str, list[str]] = {task_id: [] for task_id in graph.nodes}
    for source, target in _edges(graph):
        before[target].append(source)
    rows = [(n.id, type(n.task).__name__, n.pool, ", ".join(before[n.id])) for n in graph.nodes.values()]
    yield table([("TASK", "TYPE", "POOL", "AFTER"), *rows])
    yield ""
    if graph.flow:
        yield f"starts as  {graph.roots[0].id}, and goes on one step at a time"
        return
    waiting = {node.id: len(node.parents) for node in graph.nodes.values()}
    ready, title = graph.roots, "starts as"
    while ready:
        canvases = plan(graph, [Start(node.id, node.pool) for node in ready])
        yield from (f"{'and' if n else title:9}  {_canvas(canvas)}" for n, canvas in enumerate(canvases))
        sent = [s for c in canvases for chain in (*c.chains, c.body) for link in chain for s in link.steps]
        reached = [child for task_id in sent for child in graph.nodes[task_id].children]
        for child in reached:
            waiting[child] -= 1
        left = {child for child in reached if not waiting[child]}.difference(sent)
        ready, title = [graph.nodes[child] for child in dict.fromkeys(reached) if child in left], "then"


def _canvas(canvas: Canvas) -> str:
    header = ", ".join(map(_chain, canvas.chains))
    return f"chord([{header}], {_chain(canvas.body)})" if canvas.body else header


def _chain(links: list[Link]) -> str:
    names = [link.steps[0] + (f" and {n} more" if (n := len(link.steps) - 1) else "") for link in links]
    return names[0] if len(names) == 1 else f"chain({', '.join(names)})"


def _mermaid(graph: Graph) -> Iterator[str]:
    number = {task_id: n for n, task_id in enumerate(graph.nodes)}
    yield "flowchart TD"
    for node in graph.nodes.values():
        label = "".join(c if c.isalnum() or c in " _-." else f"#{ord(c)};" for c in node.id)
        yield (
            f'    n{number[node.id]}{{"{label}"}}'
            if node.task.choices()
            else f'    n{number[node.id]}["{label}"]'
        )
    yield from (f"    n{number[source]} --> n{number[target]}" for source, target in _edges(graph))
