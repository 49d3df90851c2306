"""Changes to stock Flower's pages and login."""

import hmac
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from flower import views
from flower.urls import settings
from flower.views.workers import WorkersView
from tornado import template

_FIRST_TAB = '<li class="nav-item">'
_TAB = """<li class="nav-item"><a class="nav-link{% if active_tab == 'NAME' %} active{% end %}"
href="{{ reverse_url('NAME') }}">LABEL</a></li>"""
_TABS = "".join(
    _TAB.replace("NAME", n).replace("LABEL", n.title()) for n in ("runs", "inbox", "spending", "experiments")
)
_ACTIONS = '<div class="detail-actions">'
# A step's message has "run <id>, step <path>" for its arguments.
_RUN_LINK = """{% if str(task.args).startswith("run ") %}<a class="btn btn-primary"
href="{{ reverse_url('runs') }}/{{ url_escape(task.args[4:].partition(',')[0]) }}">Open its run</a>{% end %}"""
_EDITS = [
    ("navbar.html", _FIRST_TAB, _TABS + _FIRST_TAB),
    ("task.html", _ACTIONS, _ACTIONS + _RUN_LINK),
    # A message succeeds even when its step fails.
    ("workers.html", 'label">Succeeded<', 'label">Messages handled<'),
    ("workers.html", 'label">Failed<', 'label">Messages not handled<'),
]


def templates() -> template.DictLoader:
    folders = Path(settings["template_path"]), Path(__file__).parent / "templates"
    sources = {file.name: file.read_text("utf-8") for folder in folders for file in folder.glob("*.html")}
    for name, old, new in _EDITS:
        sources[name] = sources[name].replace(old, new, 1)
    return template.DictLoader(sources)


def accept_any_password() -> None:
    """Flower compares logins as text, which `compare_digest` refuses unless it is ASCII."""

    def compare(*logins: str) -> bool:
        return hmac.compare_digest(*(login.encode(errors="surrogateescape") for login in logins))

    views.hmac = SimpleNamespace(compare_digest=compare)


class Workers(WorkersView):  # type: ignore[misc]
    @classmethod
    def _as_dict(cls, worker: Any) -> dict[str, Any]:
        """A worker that is gone runs nothing, whatever its last heartbeat said."""
        return {**super()._as_dict(worker), **({} if worker.alive else {"active": 0})}
