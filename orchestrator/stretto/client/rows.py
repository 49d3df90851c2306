"""A run that applies a structure to each row of a table. `client.map` and `stretto map` share it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stretto.client.run import Run
from stretto.definitions.base import Structure, Task
from stretto.definitions.containers import MapTask, StructureRunTask
from stretto.definitions.python import PythonWorkflow
from stretto.definitions.structures import Workflow
from stretto.errors import DefinitionError
from stretto.files.uploads import File
from stretto.graph import paths
from stretto.graph.compile import graph_of
from stretto.graph.validate import examine
from stretto_drivers.errors import StrettoError, suggest
from stretto_memory.loaders import BINARY, mime_of

Row = dict[str, Any]

ROWS = "rows"  # the map's id
NOT_RUN = "not run"
_TABLE, _COLUMNS, _GIVEN = "table rows", "table columns", "table inputs"  # names of the run's inputs
_SAMPLE = 20  # values, by which a column of paths is known


def columns_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list({name: None for row in rows for name in row})


class RowsJob:
    def __init__(
        self,
        structure: Structure,
        rows: Mapping[int, Row],
        given: Mapping[str, Any],
        files: Sequence[str],
        folder: Path = Path(),
    ) -> None:
        """`rows` are by their places in the table. The columns `files` hold paths, which start from `folder`."""
        self._structure, self._given, self._files, self._folder = structure, given, files, folder
        self._columns, self._refused, self.rows = columns_of(list(rows.values())), {}, {}
        for name in set(files) - set(self._columns):
            hint = suggest(name, self._columns) or f" Its columns are: {', '.join(self._columns)}."
            raise StrettoError(f'the table has no column "{name}".{hint}')
        # A function can tell None from "", but a prompt would print it.
        missing = None if isinstance(structure, PythonWorkflow) else ""
        for place, row in rows.items():
            try:
                opened = {name: self._file(name, row.get(name)) for name in files}
            except StrettoError as error:
                self._refused[place] = str(error)
                continue
            self.rows[place] = {
                name: missing if _is_missing(value) else value for name, value in row.items()
            } | opened
        if self._refused and not self.rows:
            raise StrettoError(f"no row can be run. In the first, {self._refused[min(self._refused)]}")

    def submission(
        self, concurrency: int | None, max_failures: float | None
    ) -> tuple[Workflow, dict[str, Any]]:
        body = _for_each_row(self._structure, self._columns, self._given)
        each = MapTask(
            ROWS, f"{{{{ inputs['{_TABLE}'] }}}}", body, concurrency, max_failures, on_error="collect"
        )
        shared = (
            self._given
            if body is self._structure
            else {_COLUMNS: self._columns, _GIVEN: list(self._given.values())}
        )
        return Workflow(self._structure.name, [each]), {**shared, _TABLE: list(self.rows.values())}

    def outcomes(self, run: Run) -> tuple[dict[int, Any], dict[int, str]]:
        """The results and the errors, by the rows' places."""
        places = list(self.rows)
        results = {places[index]: value for index, value in run.results(ROWS)}
        others = {
            paths.child_scope(ROWS, index): place
            for index, place in enumerate(places)
            if place not in results
        }
        scopes = run._services.ledger.runs.scopes(run.id, list(others))
        return results, self._refused | {
            place: error.message if name in scopes and (error := scopes[name].error) else NOT_RUN
            for name, place in others.items()
        }

    def columns_of_paths(self) -> Iterator[str]:
        """Those that look like paths, and were not named as such."""
        for name in self._columns:
            values = (row.get(name) for row in list(self.rows.values())[:_SAMPLE])
            sample = [value for value in values if isinstance(value, str) and value]
            if sample and all(self._path(text) or _is_file_name(text) for text in sample):
                yield name

    def _file(self, column: str, value: Any) -> File:
        if isinstance(value, File):
            return value
        if not (isinstance(value, str | os.PathLike) and (path := self._path(value))):
            what = "is empty" if _is_missing(value) or value == "" else f"names {value}, which is not a file"
            raise StrettoError(f'"{column}" {what}. Give a path, from {self._folder.absolute()}.')
        return File(path)

    def _path(self, text: str | os.PathLike[str]) -> Path | None:
        tried = (folder / os.path.expanduser(text) for folder in (self._folder, Path()))
        return next(filter(os.path.isfile, tried), None)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _is_file_name(text: str) -> bool:
    return "://" not in text and len(text.split()) < 4 and mime_of(text) != BINARY


def _as_named(column: str, columns: Sequence[str], inputs: Collection[object]) -> str:
    """The column "City" is the input "city", if no other column or input could be meant."""
    alike = [
        name
        for name in {*columns, *(each for each in inputs if isinstance(each, str))} - {column}
        if name.casefold() == column.casefold()
    ]
    return alike[0] if len(alike) == 1 and alike[0] not in columns and column not in inputs else column


def _for_each_row(structure: Structure, columns: Sequence[str], given: Mapping[str, Any]) -> Task | Structure:
    """A row is the structure's `inputs` and its `args[0]`. One that is written for a map gets it as `item`."""
    graph = graph_of(structure)
    findings = examine(graph)
    if any("only inside a MapTask" in problem for problem in findings.problems):
        return structure
    if twice := given.keys() & set(columns):
        raise StrettoError(f'the input "{min(twice)}" is a column of the table too. Rename one.')
    references = [found for node in graph.walk() for found in node.own_references]
    named = {found.key for found in references if found.name == "inputs"}
    needed = {found.key for found in findings.wanted if found.name == "inputs"}
    takes_args = any(found.name == "args" for found in references)
    if isinstance(structure, PythonWorkflow):  # it refuses an input that is no parameter
        named = {None} if structure.parameters is None else set(structure.parameters)
        needed, takes_args = set(structure.required), False
    columns = [_as_named(name, columns, named - given.keys()) for name in columns]
    if missing := findings.missing([*columns, *given], 1):
        raise DefinitionError([*missing, f"The table's columns are: {', '.join(columns)}."])
    # A column's name is a person's text, so no template holds it.
    inputs = {name: f"{{{{ inputs['{_GIVEN}'][{n}] }}}}" for n, name in enumerate(given)}
    for n, name in enumerate(columns):
        if name in named or None in named:
            fallback = "" if name in needed else " | default('')"
            inputs[name] = f"{{{{ item[inputs['{_COLUMNS}'][{n}]]{fallback} }}}}"
    return StructureRunTask("row", structure, inputs, ["{{ item }}"] if takes_args else [])
