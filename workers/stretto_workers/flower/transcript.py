"""A step's transcript as the page gets it, with nothing private in it."""

from collections.abc import Iterator
from typing import Any

from stretto.services import Services
from stretto.views.transcripts import TranscriptEntry, TranscriptMessage, read_transcript
from stretto_workers.flower.snapshot import Snapshot
from stretto_workers.flower.values import Values, as_text

PAGE = 50


def page(services: Services, values: Values, run: Snapshot, path: str, number: int) -> dict[str, Any]:
    entries = read_transcript(services, run.id, path)
    first = min(number, max(0, len(entries) - 1) // PAGE) * PAGE
    rows = [
        _facts(entry, withheld := _withheld(run, path, entry))
        | {
            "parts": []
            if withheld
            else [{"label": label, **values.cut(text)} for label, text in _parts(entry)]
        }
        for entry in entries[first : first + PAGE]
    ]
    return {"rows": rows, "first": first, "size": PAGE, "total": len(entries)}


def whole(services: Services, values: Values, run: Snapshot, path: str) -> str:
    lines = []
    for entry in read_transcript(services, run.id, path):
        withheld = _withheld(run, path, entry)
        lines.append(f"## {entry.type.replace('_', ' ')}: {_facts(entry, withheld)['name']}")
        lines += ["(private)"] if withheld else [f"{label}:\n{text}" for label, text in _parts(entry)]
    return values.scrub("\n\n".join(lines))


def _withheld(run: Snapshot, path: str, entry: TranscriptEntry) -> bool:
    return entry.private or run.withholds(path) or run.records[path].private


def _facts(entry: TranscriptEntry, withheld: bool) -> dict[str, Any]:
    shown = ("type", "model", "attempt", "seconds", "input_tokens", "output_tokens", "dollars")
    # A call that failed may name a tool that the model made up from what it had read.
    unnamed = withheld and entry.type == "tool_call" and entry.error is not None
    return {name: getattr(entry, name) for name in shown} | {
        "name": "a tool" if unnamed else entry.name,
        "failed": entry.error is not None,
        "private": withheld,
    }


def _parts(entry: TranscriptEntry) -> Iterator[tuple[str, str]]:
    messages = [*entry.messages, *([entry.reply] if entry.reply else [])]
    parts = [
        ("system", entry.system or None),
        *(part for message in messages for part in _said(message)),
        ("arguments", entry.arguments),
        ("result", entry.result),
        ("error", entry.error),
        ("traceback", entry.traceback),
    ]
    return ((label, as_text(content)) for label, content in parts if content is not None)


def _said(message: TranscriptMessage) -> Iterator[tuple[str, str | None]]:
    yield message.role, message.text + (f" [{message.images} image(s)]" if message.images else "") or None
    for call in message.tool_calls:
        yield f"{message.role} calls", f"{call.name} {call.arguments}"
