"""`stretto memory`: filling, searching and deleting collections."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

import click
import msgspec

from stretto import Client
from stretto.cli.arguments import json_option, local_option, open_client
from stretto.cli.output import FAILED, as_json, note, say
from stretto.cli.runs import see_through
from stretto.cli.selection import tag_option
from stretto.client.collections import Indexing, SyncOptions
from stretto.storage.namespaces import citation
from stretto_drivers.errors import StrettoError


def _model_option(command: Any) -> Any:
    return click.option("--model", default="embedding", metavar="ALIAS", help="The embedding alias.")(command)


def _tenant_option(command: Any) -> Any:
    """It may stand before the subcommand or after it."""

    def keep(context: click.Context, _: click.Parameter, tenant: str | None) -> None:
        if tenant is not None:
            context.obj = tenant

    return click.option("--tenant", callback=keep, expose_value=False, help="Whose memory it is.")(command)


def _pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """A key that is given more than once has a list of values."""
    found: dict[str, list[Any]] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (equals and key.removesuffix(":")):
            raise click.UsageError(f'"{pair}" is not key=text or key:=JSON.')
        try:
            value = msgspec.json.decode(text) if key.endswith(":") else text
        except msgspec.DecodeError:
            raise click.UsageError(f'"{text}" is not JSON. For text, write {key[:-1]}={text}.') from None
        found.setdefault(key.removesuffix(":"), []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in found.items()}


@contextlib.contextmanager
def _open_client(local: bool) -> Iterator[Client]:
    tenant = click.get_current_context().obj
    with open_client(local) as client:
        yield client if tenant is None else client.tenant(tenant)


@click.group()
@_tenant_option
def memory() -> None:
    """Fill, search and delete collections of documents."""


@memory.command()
@click.argument("collection")
@click.argument("folder")
@click.option(
    "--metadata", "pairs", multiple=True, metavar="PAIR", help="key=text or key:=JSON, for every file."
)
@click.option("--private/--no-private", default=None, help="By default, each document stays as it was.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="What to leave out, as in .gitignore.")
@click.option("--dry-run", is_flag=True, help="List what would change, and change nothing.")
@click.option("--max-removed", default=0.5, metavar="SHARE", help="Refuse to remove more of the documents.")
@tag_option
@_model_option
@_tenant_option
@local_option
@json_option
def sync(
    collection: str,
    folder: str,
    pairs: tuple[str, ...],
    private: bool | None,
    model: str,
    local: bool,
    json_output: bool,
    **options: Unpack[SyncOptions],
) -> int:
    """Make COLLECTION hold the documents in FOLDER. Exits with 1 if a file could not be read."""
    metadata = _pairs(pairs) or None
    with _open_client(local) as client:
        indexing = client.memory.collection(collection, model=model).start_sync(
            folder, metadata, private=private, **options
        )
        if options["dry_run"] and not json_output:
            for kind in ("added", "changed", "removed"):
                for id in getattr(indexing.planned, kind):
                    say(f"would be {kind}: {id}")
        return _report(indexing, local, json_output)


@memory.command()
@click.argument("collection")
@_model_option
@_tenant_option
@local_option
@json_option
def reindex(collection: str, model: str, local: bool, json_output: bool) -> int:
    """Embed the documents of COLLECTION again. The old index serves until the new one is whole."""
    with _open_client(local) as client:
        return _report(client.memory.collection(collection)._start_reindex(model), local, json_output)


def _report(indexing: Indexing, local: bool, json_output: bool) -> int:
    if indexing.run:
        note(f"run {indexing.run.id}")
        see_through(indexing.run, local)
    report = indexing.report()
    for id, reason in (report.failed | report.warnings).items():
        note(f"{'failed' if id in report.failed else 'warning'}: {id}: {reason}")
    counts = (f"{len(getattr(report, kind))} {kind}" for kind in ("added", "changed", "removed", "failed"))
    say(as_json(report) if json_output else ", ".join(counts))
    return FAILED if report.failed else 0


@memory.command()
@click.argument("name")
@click.argument("query")
@click.option(
    "--where", "pairs", multiple=True, metavar="PAIR", help="key=text or key:=JSON, to match in metadata."
)
@click.option("--limit", type=click.IntRange(min=1), default=5, help="How many hits to show.")
@click.option("--rerank", metavar="ALIAS", help="A reranker, which orders the hits.")
@_model_option
@_tenant_option
@local_option
@json_option
def search(
    name: str,
    query: str,
    pairs: tuple[str, ...],
    limit: int,
    rerank: str | None,
    model: str,
    local: bool,
    json_output: bool,
) -> None:
    """Search the collection or namespace NAME."""
    where = _pairs(pairs)
    with _open_client(local) as client:
        hits = client.memory.search(name, query, limit=limit, model=model, where=where, rerank=rerank)
    say(as_json(hits) if json_output else "\n\n".join(map(_shown, hits)))


def _shown(hit: Mapping[str, Any]) -> str:
    return f"{citation(hit)} ({hit['score']:.3f})\n" + "\n".join(
        f"  {line}" for line in hit["text"].splitlines()
    )


@memory.command("list")
@click.argument("collection", required=False)
@_tenant_option
@local_option
@json_option
def list_names(collection: str | None, local: bool, json_output: bool) -> None:
    """List the collections, or the ids of the documents in COLLECTION."""
    with _open_client(local) as client:
        names = client.memory.collections()
        if collection is not None:
            _check_known("collection", collection, names, "stretto memory list")
            names = client.memory.collection(collection).ids()
    if json_output or names:
        say(as_json(names) if json_output else "\n".join(names))


@memory.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@_tenant_option
@local_option
def delete(name: str, ids: tuple[str, ...], local: bool) -> None:
    """Delete documents from the collection NAME; with no ID, the whole collection or namespace."""
    with _open_client(local) as client:
        if not ids:
            client.memory._handle(name)  # a mistyped name is an error, and not a deletion that seemed to work
            client.memory.delete(name)
            return
        collection = client.memory.collection(name)
        known = collection.ids()
        for id in ids:
            _check_known("document", id, known, f"stretto memory list {name}")
        for id in ids:
            collection.delete(id)


def _check_known(kind: str, name: str, known: list[str], listing: str) -> None:
    if name not in known:
        raise StrettoError(f'there is no {kind} "{name}". See `{listing}`.')
