"""Who is looking at a run."""

from typing import Literal, NamedTuple


class Viewer(NamedTuple):
    """An operator sees how a run works, a tenant what it gives and asks, and a visitor what is said to them.

    None of them is shown private data.
    """

    role: Literal["operator", "tenant", "visitor"]
    may_approve: bool = True


OPERATOR, TENANT = Viewer("operator"), Viewer("tenant")


def visitor(may_approve: bool = False) -> Viewer:
    return Viewer("visitor", may_approve)
