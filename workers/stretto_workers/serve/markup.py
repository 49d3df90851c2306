"""Markdown as HTML for the chat page. The text chooses no tag or attribute, and loads nothing."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.token import Token

_REFERENCE = re.compile(r'\[[\w.+/-]+ stored in memory_name "[^"\n]*" and artifact_namespace "[^"\n]*"\]')
_markdown = MarkdownIt("js-default", {"html": False, "breaks": True})


def to_html(text: str) -> str:
    """A file's reference is left out, as the page lists the files below."""
    tokens = _markdown.parse(_REFERENCE.sub("", text))
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):  # below the page's own
            token.tag = f"h{min(6, int(token.tag[1]) + 1)}"
        elif token.type == "fence":
            token.info = ""
        elif alignment := token.attrs.pop("style", None):  # the page's policy allows no style here
            token.attrs["class"] = str(alignment).removeprefix("text-align:")
        if token.children:
            token.children = _inline(token.children)
    return str(_markdown.renderer.render(tokens, _markdown.options, {})).rstrip()


def _inline(tokens: Sequence[Token]) -> list[Token]:
    """A picture gives only its description: showing it would send its address to any host."""
    kept: list[Token] = []
    host, opened = "", 0
    for token in tokens:
        if token.type == "image":
            kept.append(Token("text", "", 0, content=token.content))
        elif token.type == "link_open":
            host, opened = _host(token.attrs["href"]), len(kept)
            token.attrs = {
                "href": token.attrs["href"],
                "target": "_blank",
                "rel": "noopener noreferrer nofollow",
            }
            kept += [token] if host else []
        elif token.type != "link_close":
            kept.append(token)
        elif host:
            label = "".join(each.content for each in kept[opened:])
            kept.append(token)
            if host not in (label, _host(label)):  # so that a reader knows where it leads
                kept.append(Token("html_inline", "", 0, content=f" <small>({escapeHtml(host)})</small>"))
    return kept


def _host(address: Any) -> str:
    """Empty for all but a web page's or a mailbox's."""
    try:
        parts = urlsplit(str(address))
        return (
            parts.path
            if parts.scheme == "mailto"
            else (parts.scheme in ("http", "https") and parts.hostname) or ""
        )
    except ValueError:
        return ""
