"""Each name that a release's manual shows still exists. names.txt lists them, with their arguments."""

import functools
import inspect
import pkgutil
import typing
from pathlib import Path

from stretto import Config, RunOptions
from stretto.cli import stretto as command_line
from stretto_workers.serve import create_app

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()
NAMES = {name: set(words.split()) for name, _, words in (line.partition(": ") for line in LINES)}


def arguments_of(value):
    if typing.is_typeddict(value):
        return set(value.__annotations__)
    parameters = inspect.signature(value).parameters
    return {*parameters, *(RunOptions.__annotations__ if "options" in parameters else ())}


def test_each_python_name_takes_its_documented_arguments():
    found = {name: pkgutil.resolve_name(name) for name in NAMES if name.startswith("stretto")}
    lost = {name: NAMES[name] - arguments_of(value) for name, value in found.items() if NAMES[name]}
    assert {name: words for name, words in lost.items() if words} == {}


def test_each_command_takes_its_documented_flags():
    for name in (name for name in NAMES if name.startswith("$")):
        command = functools.reduce(lambda group, word: group.commands[word], name.split()[2:], command_line)
        assert NAMES[name] <= {flag for parameter in command.params for flag in parameter.opts}, name


def test_each_documented_route_is_served():
    paths = create_app(Config()).openapi()["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert {name for name in NAMES if name[0].isupper()} <= served
