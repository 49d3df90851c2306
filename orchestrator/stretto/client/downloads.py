"""Writing `output_file` and `output_dir` on the client's machine."""

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from stretto.definitions.media import MediaTask
from stretto.files.names import safe_name
from stretto.graph import paths
from stretto.graph.compile import Graph
from stretto.ledger.schema import fields
from stretto.services import Services
from stretto_drivers.errors import StrettoError
from stretto_memory.artifacts import Artifact


def write_outputs(services: Services, run_id: str, graph: Graph) -> None:
    """Write the files of a run that has succeeded. Doing so again adds none."""
    cache = vars(graph)
    if "writes_files" not in cache:
        tasks = (node.task for node in graph.walk())
        cache["writes_files"] = any(isinstance(task, MediaTask) and task.destination for task in tasks)
    if not cache["writes_files"]:
        return
    written: set[str] = set()
    numbers: dict[Path, Iterator[int]] = {}
    for task, artifact in _outputs(services, run_id):
        folder = Path(task.folder).expanduser()
        name = (
            task.destination.removeprefix(task.folder) if task.named else safe_name(artifact.name or task.id)
        )
        wanted = folder / name
        try:
            if not Path(os.path.realpath(wanted.parent)).is_relative_to(os.path.realpath(folder)):
                raise OSError(0, f"a link leads out of {folder}")
            wanted.parent.mkdir(parents=True, exist_ok=True)
            for number in numbers.setdefault(wanted, itertools.count(1)):
                target = wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}")
                identity = os.path.realpath(target).casefold()
                if identity not in written and _write(artifact, target, replace=task.named and number == 1):
                    written.add(identity)
                    break
        except OSError as error:
            raise StrettoError(
                f'run {run_id} succeeded, but the output of task "{task.id}" cannot be written to {wanted}: '
                f'{error.strerror}. Put that right, then call client.get("{run_id}").result().'
            ) from None


def _outputs(services: Services, run_id: str) -> list[tuple[MediaTask, Artifact]]:
    """In the order in which they get their pick of names."""
    runs = services.ledger.runs
    scopes = runs.scopes(run_id)
    tasks = {}
    for path, row in runs.steps(run_id).items():
        task = runs.graph(run_id, scopes[row.scope].graph).nodes[paths.split(path)[1]].task
        if row.state == "succeeded" and isinstance(task, MediaTask) and task.destination:
            tasks[path] = task

    def rank(path: str) -> tuple[bool, list[str], list[int]]:
        # A Flow's latest visit is the task's output, so it goes first.
        place = [part.zfill(9) for part in paths.public(path).split("/")]
        visits = [-int(number) for number in re.findall(r"//(\d+)", path)]
        return not tasks[path].named, place, [*visits, 0]

    order = sorted(tasks, key=rank)
    found = zip(order, runs.values(run_id, [fields.output(path) for path in order]), strict=True)
    return [(tasks[path], out.value) for path, out in found if out and isinstance(out.value, Artifact)]


def _write(artifact: Artifact, target: Path, replace: bool) -> bool:
    """Write the artifact to `target`. False if a different file already has that name."""
    try:
        out = target.open("wb" if replace else "xb")
    except FileExistsError:
        if not target.is_file() or target.stat().st_size != artifact.size:
            return False
        with target.open("rb") as there:
            return hashlib.file_digest(there, "sha256").hexdigest() == artifact.digest
    try:
        with out, artifact.open() as stream:
            shutil.copyfileobj(stream, out)
    except BaseException:
        target.unlink()
        raise
    return True
