"""Builds each move's script from its file in lua/ and the parts of lua/lib/ that it uses.

Redis has no `require`, and runs a whole script for each call. So a script holds nothing that it cannot need, and
defines a function only when it first uses it: a move pays nothing for tenants or failures that it does not meet.

The library's files define globals. Here its values become locals, and a call such as `use(id)` becomes
`defined[7](id)`. So no variable may be named `defined`, or as one of the library's functions. A top-level value
there may use only those above it in its own file.
"""

import functools
import hashlib
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cachetools

from stretto.ledger.schema import fields, keys

LUA = Path(__file__).with_name("lua")

_DEFINITION = re.compile(r"function (\w+)\(|(\w+(?:, \w+)*) = ")
_COMMENT_OR_TEXT = re.compile(r"""--.*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\[\[.*?\]\]""")
_VARIABLE = re.compile(r"(?<![\w)\]]\.)\b[A-Za-z_]\w*")
# A name that is read. One before `=` is a table's key, or is declared.
_MENTION = re.compile(rf"{_COMMENT_OR_TEXT.pattern}|{_VARIABLE.pattern}\b(?! ?=[^=])")
_DECLARED = re.compile(r"(?:\blocal (?:function )?|\bfor |\bfunction ?\w*\()((?:\w+, )*\w+)")
_SCHEMA_NAME = re.compile(r"\b(KEY|PART|FIELD)\.([A-Z_]+)\b")
_ON_FIRST_USE = "{ __index = function(_, n) defined[n] = define(n) return defined[n] end }"


class Line(NamedTuple):
    place: str  # such as "lib/steps.lua:12"
    text: str


class Script:
    def __init__(self, lines: list[Line]) -> None:
        self._places = [line.place for line in lines]
        self.source = "\n".join(_SCHEMA_NAME.sub(_literal, line.text) for line in lines)
        self.sha = hashlib.sha1(self.source.encode(), usedforsecurity=False).hexdigest()

    def locate(self, error: str) -> str:
        """Redis's message, with the real file and line in place of the script's."""
        return re.sub(r"@?user_script:(\d+)", lambda found: self._places[int(found[1]) - 1], error)


@functools.cache  # which takes no lock, once it is built
@cachetools.cached({}, condition=threading.Condition())  # or a worker's threads would all build it at once
def script(name: str) -> Script:
    return build(read(LUA / f"{name}.lua"))


def build(move: list[Line]) -> Script:
    library = _library()
    used: set[str] = set()
    unread = [move]
    while unread:
        found = set(_variables(unread.pop())) & library.keys() - used
        used |= found
        unread += [library[name] for name in found]
    functions = sorted(name for name in used if library[name][0].text.startswith("function "))
    values = {name: lines for name, lines in library.items() if name in used and name not in functions}
    blocks, top = {lines[0].place: lines for lines in values.values()}, move[0].place
    lines = [
        Line(top, f"local {', '.join(['defined', *values])} local function define(number)"),
        *(_pick([library[name] for name in functions]) if functions else ()),
        Line(top, f"end defined = setmetatable({{}}, {_ON_FIRST_USE})"),
        *(line for lines in blocks.values() for line in lines),
        *move,
    ]
    entries = {name: f"defined[{number}]" for number, name in enumerate(functions)}
    return Script([_with_entries(line, entries) for line in lines])


def _pick(functions: list[list[Line]], first: int = 0) -> list[Line]:
    """Lua that finds the function with this `number` by bisection, and returns it."""
    (place, text), *body = functions[0]
    if len(functions) == 1:
        return [Line(place, f"return function({text.partition('(')[2]}"), *body]
    half = len(functions) // 2
    below, above = _pick(functions[:half], first), _pick(functions[half:], first + half)
    test = Line(place, f"if number < {first + half} then")
    return [test, *below, Line(place, "else"), *above, Line(place, "end")]


def _with_entries(line: Line, entries: dict[str, str]) -> Line:
    for name in _VARIABLE.findall(" ".join(_DECLARED.findall(_COMMENT_OR_TEXT.sub("", line.text)))):
        assert name not in entries, f"{line.place} has a variable with the name of the function {name}"
    return line._replace(text=_MENTION.sub(lambda found: entries.get(found[0], found[0]), line.text))


def read(file: Path) -> list[Line]:
    """Its lines, but for those that are blank or only a comment."""
    lines = enumerate(file.read_text("utf-8").splitlines(), 1)
    place = file.relative_to(LUA).as_posix()
    return [Line(f"{place}:{n}", text) for n, text in lines if text.strip()[:2] not in ("", "--")]


@functools.cache
def _library() -> dict[str, list[Line]]:
    """The lines that define each name."""
    library: dict[str, list[Line]] = {}
    for file in sorted((LUA / "lib").glob("*.lua")):
        block: list[Line] = []
        for line in read(file):
            if found := _DEFINITION.match(line.text):
                block = []
                for name in (found[1] or found[2]).split(", "):
                    assert library.setdefault(name, block) is block, f"{line.place} defines {name} again"
            block.append(line)
    return library


def _variables(lines: Iterable[Line]) -> Iterator[str]:
    for line in lines:
        yield from _VARIABLE.findall(_COMMENT_OR_TEXT.sub("", line.text))


def _literal(found: re.Match[str]) -> str:
    table, name = found.groups()
    return repr(
        f":{keys.Part[name]}" if table == "PART" else getattr(keys if table == "KEY" else fields, name)
    )
