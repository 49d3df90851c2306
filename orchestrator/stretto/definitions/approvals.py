"""An approval is a question whose answer is "yes", or else the reason for a rejection."""

import re

ID_PREFIX = "a"  # that of other questions is "q"
YES = "yes"

_YES = re.compile(r"(y|yes|approve|approved)[.!]?", re.IGNORECASE)
_NO = re.compile(r"\A(n|no|reject|rejected)([.!]?\Z|: ?)", re.IGNORECASE)


def rejecting(reason: str) -> str:
    return f"no: {reason}" if reason else "no"


def reason_to_reject(answer: str) -> str | None:
    """None if the answer approves. Only a plain yes does, so that "yes, but only half" runs nothing."""
    return None if _YES.fullmatch(answer.strip()) else _NO.sub("", answer.strip())
