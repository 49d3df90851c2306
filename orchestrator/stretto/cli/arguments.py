"""From the command line's words to a structure, its inputs and a client."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from stretto import Budget, Client, File
from stretto.definitions import codec, files, imports
from stretto.definitions.base import Structure
from stretto.definitions.stored import with_stored
from stretto.errors import DefinitionError
from stretto.graph.compile import graph_of
from stretto_drivers.errors import StrettoError

F = TypeVar("F", bound=Callable[..., Any])

local_option = click.option("--local", is_flag=True, help="Start Redis and the pools for this command alone.")
by_option = click.option("--by", metavar="NAME", help="Who decides, for the record.")
json_option = click.option("--json", "json_output", is_flag=True, help="Print JSON.")


def input_options(command: F) -> F:
    text = "name=text, name=@path to upload a file, or name:=JSON. Write @@ for text that starts with @."
    command = click.option("--arg", "args", multiple=True, help="A positional argument, as args[n].")(command)
    command = click.option("--private", multiple=True, metavar="NAME", help="Mark this file input private.")(
        command
    )
    return click.option("-i", "--input", "pairs", multiple=True, metavar="PAIR", help=text)(command)


def budget_options(command: F) -> F:
    tokens, dollars = click.IntRange(min=0), click.FloatRange(min=0)
    command = click.option("--budget-dollars", "dollars", type=dollars, help="Cap the run's cost.")(command)
    return click.option("--budget-tokens", "tokens", type=tokens, help="Cap the run's tokens.")(command)


def budget_of(tokens: int | None, dollars: float | None) -> Budget | None:
    return None if tokens is None and dollars is None else Budget(tokens, dollars)


def open_client(local: bool) -> Client:
    return Client.local() if local else Client()


def read_inputs(pairs: Iterable[str], private: Iterable[str] = ()) -> dict[str, Any]:
    inputs: dict[str, Any] = {}
    for pair in pairs:
        left, equals, text = pair.partition("=")
        name = left.removesuffix(":")
        if not (name and equals):
            raise StrettoError(f'-i "{pair}" is no pair. Write name=text, name=@path or name:=JSON.')
        if name in inputs:
            raise StrettoError(
                f'the input "{name}" is given twice. For a list, write {name}:=\'["a", "b"]\'.'
            )
        if name != left:
            inputs[name] = with_stored(_json(name, text))
        elif text.startswith("@") and not text.startswith("@@"):
            inputs[name] = File(text[1:], private=name in private)
        else:
            inputs[name] = text.removeprefix("@")
    for name in private:
        if not isinstance(inputs.get(name), File):
            raise StrettoError(f"--private {name} names no file. Pass one with -i {name}=@path.")
    return inputs


def _json(name: str, text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise StrettoError(f'the input "{name}" is not JSON ({error}). For text, write {name}=...') from None


def read_structure(word: str) -> Structure | str:
    """A definition file, `script.py` or `script.py:name`; any other word is a registered name."""
    file, _, name = word.partition(".py:") if ".py:" in word else (word.removesuffix(".py"), "", "")
    if file != word:
        return _from_script(Path(f"{file}.py"), name)
    path = Path(word)
    is_file = path.is_file() or "/" in word or path.suffix.lower() in (".json", ".yaml", ".yml")
    return files.load(path) if is_file else word


def _from_script(path: Path, name: str) -> Structure:
    if not path.is_file():
        raise DefinitionError(f"cannot read {path}: there is no such file. Check the path.")
    [module] = imports.load([f"{path.stem}={path.absolute()}"])
    found = {key: value for key, value in vars(module).items() if isinstance(value, Structure)}
    if not name:
        for value in found.values():
            codec.from_json(codec.to_json(value))  # for its errors: constructors check no types
        graphs = map(graph_of, found.values())
        nested = [inner.structure for graph in graphs for node in graph.walk() for inner in graph.inner(node)]
        outermost = [key for key, value in found.items() if value not in nested]
        name = outermost[0] if len(outermost) == 1 else ""
    if name not in found:
        raise DefinitionError(f"name a structure as {path}:NAME. It defines: {', '.join(found) or 'none'}.")
    return found[name]
