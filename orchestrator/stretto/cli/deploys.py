"""`stretto check FILE --runs`: whether the runs in flight would go on under new code."""

import contextlib
import importlib
import sys
from pathlib import Path

from stretto import Client
from stretto.cli import arguments
from stretto.cli.output import as_json, say
from stretto.config import Config
from stretto.definitions import imports
from stretto.definitions.base import Structure
from stretto.errors import DefinitionError

_REHEARSAL = "stretto_workers.runtime.rehearsal"  # by name: the client does not depend on the workers


def _load(file: str, config: Config) -> list[str]:
    """The names of FILE's structures. A script is loaded first, so that it takes the place of the deployed one."""
    path = Path(file.partition(".py:")[0] + ".py" if ".py:" in file else file)
    if path.suffix != ".py":
        imports.load(config.imports)
        structure = arguments.read_structure(file)
        return [structure if isinstance(structure, str) else structure.name]
    if not path.is_file():
        raise DefinitionError(f"cannot read {path}: there is no such file. Check the path.")
    modules = {entry.partition("=")[0]: entry for entry in config.imports}
    stem = path.absolute().with_suffix("").parts
    name = next(
        (each for each in modules if stem[-each.count(".") - 1 :] == tuple(each.split("."))), path.stem
    )
    [module] = imports.load([f"{name}={path.absolute()}"])
    imports.load(entry for each, entry in modules.items() if each != name)
    return [value.name for value in vars(module).values() if isinstance(value, Structure)]


def check_runs(file: str, config: Config, json_output: bool) -> None:
    with contextlib.redirect_stdout(sys.stderr), Client(config) as client:  # the functions may print
        names = _load(file, config)
        client._services.ledger.connect()
        verdicts = list(importlib.import_module(_REHEARSAL).rehearse(client._services, names))
    misfits = [verdict for verdict in verdicts if verdict.problem]
    checked, unfit = (len({verdict.run for verdict in each}) for each in (verdicts, misfits))
    if json_output:
        say(as_json({"checked": checked, "misfits": [verdict._asdict() for verdict in misfits]}))
    else:
        for run, task, problem in misfits:
            say(f'run {run}, task "{task}": {problem}')
        say(f"{unfit} of {checked} unfinished run(s) would not go on under this code.")
    if misfits:
        sys.exit(1)
